# The conformance tests run these models, and repeat their readings a second apart.
plain logit:
  model:
    family: logit
    variable: ill
    inputs:
      x: {at: [-1, 1], adds: [0, 1]}
      flag: {kind: held, expires: 2.5, states: ["0", "1"], adds: [-0.5, 1]}
  readings: [{x: 0.3, flag: 1}, {x: 0.6}, {x: 0.8}, {x: 0.5}, {x: 0.2, flag: 0}]
