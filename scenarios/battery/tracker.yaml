# Fitted to 8,595 readings of 'dst.csv': log-likelihood 31408.635.
# Fitted without the last fifth of the rows, it forecasts each next reading there:
#   voltage, 1,719 readings: RMSE 0.0133 ± 0.0006, CRPS 0.004998 ± 8e-05, 90% coverage 0.9383 ± 0.0036
# Its beliefs about soc are scored on 1,719 labels there.
# This model: RMSE 0.01779 ± 5.3e-05, CRPS 0.01317 ± 3.3e-05, 90% coverage 0.3618 ± 0.0025.
models:
  battery:
    family: state_space
    gaussians: 8
    parameters: {capacity: 1.044, r1: 0.02958, fast: 28.18, lag: 0.007004, slow: 33.82}
    curves:
      ocv:
        at: [-0.02, 0, 0.01, 0.025, 0.05, 0.075, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 1]
        is: [2.2276, 2.7107, 2.8415, 2.9666, 3.0939, 3.1587, 3.1796, 3.2284, 3.2576, 3.2803, 3.2917, 3.2948, 
              3.3024, 3.3277, 3.3389, 3.3521, 3.4259, 3.525]
      resistance:
        at: [0, 0.05, 0.2, 1]
        is: [0.19133, 0.18327, 0.17629, 0.17245]
    states:
      soc: {mean: 0.5, sd: 0.3, rate: fade * current / 3600 / capacity, wander: 0.003 / sqrt(3600), min: 0, 
          max: 1}
      fade: {mean: 1, sd: 0.01}
      polarised: {sd: 0.5, rate: (current - polarised) / fast}
      depleted: {sd: 0.3, rate: (current - depleted) / slow}
      bias: {sd: 0.004, rate: -bias / 1000, wander: 0.004 * sqrt(2 / 1000)}
    variables: {soc: soc, charge: soc * capacity / fade}
    inputs:
      current: {kind: control}
      voltage:
        measures: ocv(soc + lag * depleted) + resistance(soc) * current + r1 * polarised + bias
        sd: 0.01
        gate:
    table:
      time: time
      labels: {soc: soc}
