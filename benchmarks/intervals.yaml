# What intervals.py draws from. Each entity is read `steps` times, `every` so many seconds, and its `controls`
# repeat. A `state_space` model is filtered by each of its `methods`, on the same draws.
linear:
  methods: [kalman, ekf, ukf, auto, particle]
  controls: {push: [0, 0, 1, 1, 0, -1, -1, 0]}
  model:
    family: state_space
    states:
      place: {sd: 5, rate: speed}
      speed: {sd: 1, rate: push - 0.1 * speed, wander: 0.3}
    inputs: {push: {kind: control}, gps: {measures: place, sd: 2}}
constants:
  methods: [kalman, ekf, ukf, auto, particle]
  model:
    family: state_space
    states:
      level: {sd: 2, rate: inflow - level / 10, wander: 0.2}
      inflow: {sd: 0.5}
      offset: {sd: 1}
    inputs: {level: {sd: 1}, cheap: {measures: level + offset, sd: 0.3}}
pendulum:
  methods: [ekf, ukf, auto, particle]
  every: 0.1
  model:
    family: state_space
    states:
      swing: {mean: 1, sd: 0.2, rate: spin}
      spin: {sd: 0.3, rate: -9.81 * sin(swing) - 0.2 * spin, wander: 0.3}
    inputs: {side: {measures: sin(swing), sd: 0.1}}
drug:
  methods: [ekf, ukf, auto, particle]
  every: 1800
  controls: {dose: [8, 8, 0, 0, 0, 0, 0, 0]}
  model:
    family: state_space
    per: 1h
    states:
      level: {mean: 5, sd: 1, rate: dose - exp(clearance) * level, wander: 0.3}
      clearance: {mean: -1, sd: 0.4}
    inputs: {dose: {kind: control}, level: {sd: 0.5}}
tank:
  methods: [ekf, ukf, auto, particle]
  every: 5
  controls: {pump: [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]}
  model:
    family: state_space
    states:
      level: {mean: 0.5, sd: 0.3, rate: 0.04 * pump - 0.02, wander: 0.02, min: 0, max: 1}
    inputs: {pump: {kind: control}, level: {sd: 0.1}}
battery:
  methods: [ekf, ukf, auto, particle]
  every: 30
  controls: {current: [-1, -2, -2, 0, 0.5, -1]}
  model:
    family: state_space
    curves: {ocv: {at: [0, 0.1, 0.9, 1], is: [2.6, 3.2, 3.33, 3.5]}}
    states:
      soc: {mean: 0.5, sd: 0.3, rate: current / 3600 / 1.1, wander: 0.0002, min: 0, max: 1}
      relaxing: {sd: 0.3, rate: (current - relaxing) / 30, wander: 0.01}
    inputs:
      current: {kind: control}
      voltage: {measures: ocv(soc) + 0.15 * current + 0.05 * relaxing, sd: 0.03}
compass:
  methods: [ekf, ukf, auto, particle]
  model:
    family: state_space
    states:
      heading: {mean: 3, sd: 0.5, rate: turn, wander: 0.05, angle: true}
      turn: {mean: 0.3, sd: 0.2, wander: 0.02}
    inputs: {heading: {sd: 0.3}}
ranges:
  methods: [ekf, ukf, auto, particle]
  every: 0.5
  controls: {v: [0.5], omega: [0.2, 0.2, 0.2, -0.1]}
  model:
    family: state_space
    states:
      x: {sd: 0.5, rate: v * cos(theta), wander: 0.02}
      y: {sd: 0.5, rate: v * sin(theta), wander: 0.02}
      theta: {mean: 3, sd: 0.3, rate: omega, wander: 0.03, angle: true}
    inputs: &anchors
      v: {kind: control}
      omega: {kind: control}
      a: {measures: "hypot(x - 8, y)", sd: 0.2}
      b: {measures: "hypot(x + 6, y - 7)", sd: 0.2}
      c: {measures: "hypot(x + 6, y + 9)", sd: 0.2}
unknown heading:
  methods: [ekf, ukf, auto, particle]
  every: 0.5
  controls: {v: [0.5], omega: [0.2, 0.2, 0.2, -0.1]}
  model:
    family: state_space
    states:
      x: {sd: 2, rate: v * cos(theta), wander: 0.02}
      y: {sd: 2, rate: v * sin(theta), wander: 0.02}
      theta: {sd: 3, rate: omega, wander: 0.03, angle: true}
    inputs: *anchors
leak:
  methods: [kalman, ekf, ukf, auto, particle]
  model:
    family: state_space
    modes:
      states: [sound, leaking]
      prior: {sound: 0.8, leaking: 0.2}
      rates: {sound: {leaking: 0.03}, leaking: {sound: 0.1}}
    states:
      level: {mean: 10, sd: 1, rate: -0.3 * leaking, wander: 0.05}
    inputs: {level: {sd: 0.3}}
heavy tails:
  methods: [ukf, auto, particle]
  model:
    family: state_space
    states:
      x: {sd: 2, rate: -x / 10, wander: 0.5}
    inputs: {x: {sd: 0.5, dof: 3}}
components:
  model:
    family: kalman
    components:
      drift: {type: trend, sd: 2, slope_sd: 0.2, slope_wander: 0.05, per: 1}
      cycle: {type: oscillation, sd: 1, period: 8, timescale: 30}
      offset: {type: bias, sd: 1}
    inputs: {a: {measures: [drift, cycle], sd: 0.5, gate: 5}, b: {measures: [drift, offset], sd: 1}}
axes:
  model:
    family: kalman
    components:
      dust: {type: reverting, log: true, mean: 2, sd: 1, timescale: 10}
      wind: {type: level, angle: degrees, mean: 350, sd: 30, wander: 10, per: 1}
    inputs: {dust: {sd: 0.3, censored: {below: 3}}, wind: {sd: 20}}
ensemble:
  model:
    family: ensemble
    members:
      calm: {family: kalman, components: {x: {type: reverting, sd: 1, timescale: 20}}, inputs: {x: {sd: 1}}}
      wild: {family: kalman, components: {x: {type: reverting, sd: 3, timescale: 5}}, inputs: {x: {sd: 1}}}
vitals:
  model:
    family: particle
    vitals: {oxygen: {mean: 96, sd: 2.5, timescale: 20, max: 100}}
    inputs: {oxygen: {sd: 1, dof: 4, outliers: 0.05}}
python:
  every: 10
  controls: {pump: [0, 0, 3, 3, 3]}
  model:
    family: particle
    custom:
      file: docs/examples/tank/tank.py
      parameters: {height: 2, litres_per_metre: 500, drain: 2, slosh: 0.005}
    inputs: {pump: {kind: control}, outflow: {sd: 0.1}}
landmarks:
  model: {family: particle, robot: {landmarks: scenarios/robots/landmarks.csv}}
laser:
  model: {family: particle, robot: {map: scenarios/laser/map.yaml}}
