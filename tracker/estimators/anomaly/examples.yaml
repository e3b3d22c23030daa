# The conformance tests run these models, and repeat their readings a second apart.
plain anomaly:
  model:
    family: anomaly
    learning: 30
    rhythms: [10s]
    inputs:
      x: {min: -100, max: 100}
      flag: {kind: held, expires: 2.5, states: ["0", "1"]}
  cautious: true # It allows for faults that it cannot see, and draws none.
  readings: [{x: 0.3, flag: 1}, {x: 0.6}, {x: 0.8}, {x: 0.5}, {x: 0.2, flag: 0}]
