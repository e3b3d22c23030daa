# Models that the conformance tests run, each with readings for it.
linear equations:
  model:
    family: state_space
    states:
      x: {sd: 2, rate: v - x / 20, wander: 0.5}
      v: {sd: 1, rate: (push - v) / 5, wander: 0.3}
    inputs:
      push: {kind: control, default: 0}
      x: {sd: 0.5}
  readings: [{x: 0.1, push: 0}, {x: 1.1, push: 0.2}, {x: 1.6}, {x: 0.9, push: -0.3}, {x: -0.4}, {x: -0.9, push: 0.1}]
equations with modes:
  model:
    family: state_space
    modes: {states: [sound, leaking], rates: {sound: {leaking: 0.01}, leaking: {sound: 0.02}}}
    states:
      level: {mean: 1, sd: 0.3, rate: 0.1 - (0.1 + 0.05 * leaking) * sqrt(level), wander: 0.02, min: 0, max: 3}
    variables: {level: level, outflow: 2 * sqrt(level)}
    inputs:
      outflow: {sd: 0.1}
  readings: [{outflow: 2.0}, {outflow: 2.1}, {outflow: 1.95}, {outflow: 1.9}, {outflow: 2.05}]
equations as particles:
  random: true
  model:
    family: state_space
    method: particle
    particles: 200
    states:
      x: {sd: 1, rate: push - x / 5, wander: 0.5, max: 2}
    inputs:
      push: {kind: control, default: 0}
      x: {sd: 0.5}
  readings: [{x: 0.1, push: 0}, {x: 1.1, push: 0.2}, {x: 1.6}, {x: 0.9, push: -0.3}, {x: -0.4}, {x: -0.9, push: 0.1}]
