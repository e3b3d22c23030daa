# The conformance tests run these models, and repeat their readings a second apart.
smoothed hmm:
  model:
    family: hmm
    variable: load
    states: [idle, busy, jammed]
    rates: {idle: {busy: 0.2}, busy: {idle: 0.1, jammed: 0.05}, jammed: {idle: 0.3}}
    inputs:
      x:
        outliers: 0.05
        mixture:
          idle: [{weight: 1, mean: 0, sd: 1}]
          busy: [{weight: 0.5, mean: 1, sd: 1}, {weight: 0.5, mean: 3, sd: 1}]
          jammed: [{weight: 1, mean: -2, sd: 2}]
      parts: {outliers: 0.05, correlation_time: 2, poisson: {idle: 0.5, busy: 4, jammed: 1}}
  readings: [{x: 0.3, parts: 0}, {x: 1.4}, {x: 2.9, parts: 5}, {x: 1.1, parts: 3}, {x: -1.7}]
