# Fitted from start.yaml; README.md gives the credit and the command.
family: kalman
components:
  usual: {type: reverting, mean: 142.774, sd: 1, timescale: 5days}
  swings: {type: oscillation, sd: 42.37, period: 2.021days, timescale: 25.3min}
  meals: {type: oscillation, sd: 49.08, period: 3.695h, timescale: 24.26min}
  lagged:
    type: follower
    follows: [swings, meals]
    timescale: 13.09min
  ripple: {type: oscillation, sd: 0, period: 1h, timescale: 90s}
  one_a_day: {type: oscillation, sd: 16.3, period: 24h, timescale: 20days, steady: true}
  two_a_day: {type: oscillation, sd: 11.78, period: 12h, timescale: 20days, steady: true}
  three_a_day: {type: oscillation, sd: 7.699, period: 8h, timescale: 20days, steady: true}
  four_a_day: {type: oscillation, sd: 7.647, period: 6h, timescale: 20days, steady: true}
  five_a_day: {type: oscillation, sd: 5.043, period: 4.8h, timescale: 20days, steady: true}
  six_a_day: {type: oscillation, sd: 2.349, period: 4h, timescale: 20days, steady: true}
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
