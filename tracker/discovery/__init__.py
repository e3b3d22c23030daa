"""From traffic or an export to a config: a survey gives `Findings`, and models are designed for those."""
