# Fitted to 8,594 readings of 'dst.csv': log-likelihood 31404.308.
# Fitted without the last fifth of the rows, it forecasts each next reading there:
#   voltage, 1,719 readings: RMSE 0.01025 ± 0.00035, CRPS 0.004583 ± 4.1e-05, 90% coverage 0.9517 ± 0.0027
# Its beliefs about soc are scored on 1,719 labels there.
# This model: RMSE 0.01904 ± 0.002, CRPS 0.0157 ± 0.0024, 90% coverage 0.1414 ± 0.085.
# Caution: its intervals there are too narrow, so expect the same of data that are new to it.
models:
  battery:
    family: state_space
    gaussians: 8
    parameters: {capacity: 1.044, r1: 0.02953, fast: 28.11, lag: 0.007115, slow: 34.41}
    curves:
      ocv:
        at: [-0.02, 0, 0.01, 0.025, 0.05, 0.075, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 1]
        is: [2.2318, 2.7117, 2.8422, 2.9671, 3.0941, 3.1588, 3.1796, 3.2284, 3.2577, 3.2803, 3.2918, 3.2949, 
              3.3025, 3.3278, 3.339, 3.3521, 3.4262, 3.5247]
      resistance:
        at: [0, 0.05, 0.2, 1]
        is: [0.19139, 0.18327, 0.17628, 0.17244]
    states:
      soc: {mean: 0.5, sd: 0.3, rate: fade * current / 3600 / capacity, wander: 0.003 / sqrt(3600), min: 0, 
          max: 1}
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
        gate:
    table:
      time: time
      labels: {soc: soc}
