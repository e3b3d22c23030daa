# The conformance tests run these models, and repeat their readings a second apart.
hmm with a learned sensor:
  model:
    family: hmm
    variable: ill
    states: [no, yes]
    rates: {no: {yes: 0.1}, yes: {no: 0.2}}
    inputs:
      score: {evidence: classifier, correlation_time: 4, outliers: 0.01}
    learned:
      score: &sensor
        trees: >-
          {"format": 1, "classes": ["no", "yes"], "base": [0], "lines": [[0, -5, 5, 0, [1]]], "telling": [0],
           "features": [{"mean": "x", "fade": 3}, {"latest": "flag"}], "trees": [[0, [1], [0.5], [-1, 1]]]}
        inputs: {flag: {kind: held, states: ["0", "1"]}}
  readings: &readings [{x: 0.3, flag: 1}, {x: 0.6}, {x: 0.8}, {x: 0.5}, {x: 0.2, flag: 0}]
logit with derived and learned inputs:
  model:
    family: logit
    variable: ill
    derived: {gain: {rate: x, over: 5}}
    inputs:
      gain: {at: [0, 1], adds: [0, 1]}
      score: {at: [-2, 2], adds: [-1, 1]}
    learned: {score: *sensor}
  readings: *readings
