"""What to do with a belief: utilities, decision trees, what to measure next, explanations and alarms."""
