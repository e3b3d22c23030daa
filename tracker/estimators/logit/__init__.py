"""The `logit` family."""
