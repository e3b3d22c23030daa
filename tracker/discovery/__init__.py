"""From traffic or an export to a config: a survey gives an `Inventory`, and models are designed for that."""
