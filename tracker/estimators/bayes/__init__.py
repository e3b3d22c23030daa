"""The `bayes` and `naive_bayes` families: beliefs about something that does not change."""
