"""The settings that are no family's own. `tracker.engine.Config` puts them together with the models."""
