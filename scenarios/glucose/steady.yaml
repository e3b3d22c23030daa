# Fitted from start.yaml; README.md gives the credit and the command.
family: kalman
components:
  usual: {type: reverting, mean: 106.931, sd: 1, timescale: 5days}
  swings: {type: oscillation, sd: 4.569, period: 91.96min, timescale: 64.15}
  meals: {type: oscillation, sd: 29.71, period: 2.398h, timescale: 22.74min}
  lagged:
    type: follower
    follows: [swings, meals]
    timescale: 0.07909
  ripple: {type: oscillation, sd: 20.03, period: 80.82min, timescale: 118.0}
  one_a_day: {type: oscillation, sd: 5.333, period: 24h, timescale: 20days, steady: true}
  two_a_day: {type: oscillation, sd: 3.319, period: 12h, timescale: 20days, steady: true}
  three_a_day: {type: oscillation, sd: 3.182, period: 8h, timescale: 20days, steady: true}
  four_a_day: {type: oscillation, sd: 2.902, period: 6h, timescale: 20days, steady: true}
  five_a_day: {type: oscillation, sd: 2.15, period: 4.8h, timescale: 20days, steady: true}
  six_a_day: {type: oscillation, sd: 1.264, period: 4h, timescale: 20days, steady: true}
  offset: {type: bias, mean: -6, sd: 10}
  drift: {type: bias, sd: 12, timescale: 5days}
  mismatch: {type: bias, sd: 18, timescale: 15min}
variables:
  glucose: [usual, lagged, ripple, one_a_day, two_a_day, three_a_day, four_a_day, five_a_day, six_a_day, mismatch]
  sensor: [usual, lagged, ripple, one_a_day, two_a_day, three_a_day, four_a_day, five_a_day, six_a_day, offset, drift]
inputs:
  cgm:
    measures: sensor
    unit: mg/dL
    molar_mass: 180.16
    sd: 0.5
    gate: 12
    censored: {below: 40, above: 400}
    missing_below: 39
  fingerstick: {measures: glucose, unit: mg/dL, molar_mass: 180.16, sd: 8, gate: 6}
volatility: {input: cgm, memory: 12h, strength: 2}
