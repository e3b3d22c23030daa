# A wheeled robot among four ultra-wideband anchors. Each message has its speeds, and the range to one anchor.
topics: {sensors: "readings/{model}/{entity}"}
routes:
  - topic: sensors/uwb/{entity}
    model: uwb
    time: ts
    read:
      v: v
      omega: omega
      south_west: landmarks[?id == `105`].range | [0]
      north_west: landmarks[?id == `107`].range | [0]
      north_east: landmarks[?id == `108`].range | [0]
      south_east: landmarks[?id == `109`].range | [0]
models:
  uwb:
    family: state_space
    parameters: {speed_gain: 1, turn_gain: 1, slip: 0.03, offset: 0, noise: 0.1}
    states:
      x: {mean: 1.2, sd: 1, rate: speed_gain * v * cos(theta), wander: slip}
      y: {mean: 1.2, sd: 1, rate: speed_gain * v * sin(theta), wander: slip}
      theta: {sd: 3, angle: true, rate: turn_gain * omega, wander: 0.1}
    inputs:
      v: {kind: control}
      omega: {kind: control}
      south_west: {measures: "hypot(x + 0.02, y + 0.01) + offset", sd: noise, dof: 4}
      north_west: {measures: "hypot(x + 0.02, y - 2.365) + offset", sd: noise, dof: 4}
      north_east: {measures: "hypot(x - 2.385, y - 2.36) + offset", sd: noise, dof: 4}
      south_east: {measures: "hypot(x - 2.385, y + 0.005) + offset", sd: noise, dof: 4}
