# The conformance tests run these models, and repeat their readings a second apart.
plain regression:
  model: {family: regression, variable: level, prior: {mean: 0, sd: 3}, inputs: {x: {sd: 0.5}}}
  readings: [{x: 0.3}, {x: 0.6}, {x: 0.8}]
skewed regression with a learned sensor:
  model:
    family: regression
    variable: level
    prior: {mean: 0, sd: 3}
    max: 20
    memory: 2
    errors: {at: [0, 1], quantiles: [[-4, -2, -0.6, 0, 0.5, 1, 2], [-2, -1, -0.5, 0, 0.7, 2, 3]]}
    changes: {after: [1, 10], mean: [-0.1, -1], sd: [0.2, 1]}
    inputs: {estimate: {}}
    learned:
      estimate:
        trees: >-
          {"format": 1, "classes": [], "base": [0, -1], "lines": [[0, -5, 5, 0, [1, 0]]],
           "features": ["x"], "trees": [[1, [0], [0.5], [0, 1]]]}
  readings: [{x: 0.3}, {x: 0.6}, {x: 0.8}, {x: 0.5}]
