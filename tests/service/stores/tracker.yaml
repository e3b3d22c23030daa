# One model of each family. Every kept store was written under this config, so add models but change none.
models:
  bayes: &discrete
    family: bayes
    variable: ill
    states: [no, yes]
    inputs:
      x: {gaussian: {no: {mean: 0, sd: 1}, yes: {mean: 1, sd: 1}}, lateness: 1h}
      flag: {kind: held, expires: 1h, categorical: {no: {0: 0.8, 1: 0.2}, yes: {0: 0.3, 1: 0.7}}}
    alarms: {call: {of: ill.yes, raise: 0.8}}
    calibration: {recalibrate: true}
  naive_bayes: {<<: *discrete, family: naive_bayes}
  hmm: {<<: *discrete, family: hmm, rates: {no: {yes: 0.01}, yes: {no: 0.01}}, viterbi_lag: 2}
  logit:
    family: logit
    variable: ill
    derived: {trend: {slope: x, over: 10}}
    inputs: {trend: {kind: held, at: [-1, 1], adds: [-1, 1]}}
  network:
    family: network
    network:
      variables:
        ill: {probs: 0.3}
        x: {normal: {ill=yes: {mean: 1, sd: 1}, else: {sd: 1}}}
  dynamic_network:
    family: dynamic_network
    period: 2
    first: {ill: {probs: 0.3}}
    variables:
      ill: {table: {previous.ill=yes: 0.8, else: 0.1}}
      x: {normal: {ill=yes: {mean: 1, sd: 1}, else: {sd: 1}}}
    inputs: {x: {}}
  room: {family: room}
  kalman:
    family: kalman
    components: {x: {type: reverting, sd: 2, timescale: 30}}
    inputs: {x: {sd: 0.5}}
    forecast: [5]
  ensemble:
    family: ensemble
    members:
      calm: {family: kalman, components: {x: {type: reverting, sd: 1, timescale: 30}}, inputs: {x: {sd: 0.5}}}
      wild: {family: kalman, components: {x: {type: reverting, sd: 4, timescale: 30}}, inputs: {x: {sd: 0.5}}}
  vitals:
    family: particle
    particles: 50
    vitals: {x: {mean: 0, sd: 2, timescale: 30}}
    inputs: {x: {sd: 0.5}}
  robot:
    family: particle
    particles: 50
    stale_after: 30min # The default when the stores were written.
    robot: {landmarks: landmarks.csv}
  state_space:
    family: state_space
    states: {x: {sd: 2, rate: -tanh(x) / 30, wander: 0.5}}
    inputs: {x: {sd: 0.5}}
  anomaly: {family: anomaly, learning: 30, inputs: {x: {}}}
  regression: {family: regression, variable: x, prior: {mean: 0, sd: 3}, inputs: {x: {sd: 0.5}}}
  learned:
    family: hmm
    variable: ill
    states: [no, yes]
    rates: {no: {yes: 0.1}, yes: {no: 0.2}}
    inputs: {score: {evidence: classifier, correlation_time: 4}}
    learned:
      score:
        trees: >-
          {"format": 1, "classes": ["no", "yes"], "base": [0], "lines": [[0, -5, 5, 0, [1]]], "telling": [0],
           "features": [{"mean": "x", "fade": 3}, {"latest": "flag"}], "trees": [[0, [1], [0.5], [-1, 1]]]}
