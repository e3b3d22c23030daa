# The design that `tracker.yaml` is fitted from. Its numbers are rough values for a 1.1 Ah LiFePO4 cell.
models:
  battery:
    family: state_space
    gaussians: 8
    parameters: {capacity: 1.1, r1: 0.03, fast: 30, lag: 0.01, slow: 100}
    curves:
      ocv:
        at: [-0.02, 0, 0.01, 0.025, 0.05, 0.075, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 1]
        is: [2.2, 2.7, 2.85, 3, 3.1, 3.15, 3.18, 3.22, 3.25, 3.27, 3.28, 3.29, 3.31, 3.32, 3.33, 3.35, 3.43, 3.55]
      resistance: {at: [0, 0.05, 0.2, 1], is: [0.19, 0.18, 0.17, 0.16]}
    states:
      soc: {mean: 0.5, sd: 0.3, rate: fade * current / 3600 / capacity, wander: 0.003 / sqrt(3600), min: 0, max: 1}
      fade: {mean: 1, sd: 0.01}
      polarised: {sd: 0.5, rate: (current - polarised) / fast}
      depleted: {sd: 0.3, rate: (current - depleted) / slow}
      bias: {sd: 0.004, rate: -bias / 1000, wander: 0.004 * sqrt(2 / 1000)}
      offset: {sd: 0.003}
    variables: {soc: soc, charge: soc * capacity / fade}
    units: {soc: "1", charge: Ah}
    inputs:
      current: {unit: A, kind: control}
      voltage:
        unit: V
        measures: ocv(soc + lag * depleted) + resistance(soc) * current + r1 * polarised + bias + offset
        sd: 0.01
        gate: null
