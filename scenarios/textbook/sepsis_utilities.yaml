# Illustrative utilities for sepsis.yaml, as `tracker query --decision` and a model's `decision` take them.
actions:
  treat: {infection: {yes: 90, no: 92}}
  wait: {infection: {yes: 60, no: 100}}
costs: {positive_culture: 0.5, high_white_count: 0.1}
