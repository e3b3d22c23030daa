# Fitted from start.yaml; README.md gives the credit and the command.
family: kalman
components:
  usual: {type: reverting, mean: 144.96, sd: 0.3155, timescale: 5days}
  swings: {type: oscillation, sd: 46.08, period: 3.148days, timescale: 69.88min}
  meals: {type: oscillation, sd: 54.79, period: 5.283h, timescale: 56.03min}
  ripple: {type: oscillation, sd: 0.3386, period: 16.64h, timescale: 2.139min}
  one_a_day: {type: oscillation, sd: 20.34, period: 24h, timescale: 20days}
  two_a_day: {type: oscillation, sd: 14.16, period: 12h, timescale: 20days}
  four_a_day: {type: oscillation, sd: 8.782, period: 6h, timescale: 20days}
  five_a_day: {type: oscillation, sd: 5.958, period: 4.8h, timescale: 20days}
  six_a_day: {type: oscillation, sd: 2.687, period: 4h, timescale: 20days}
  offset: {type: bias, mean: -6, sd: 10}
  drift: {type: bias, sd: 12, timescale: 5days}
  mismatch: {type: bias, sd: 18, timescale: 15min}
variables:
  glucose: [usual, swings, meals, ripple, one_a_day, two_a_day, four_a_day, five_a_day, six_a_day, mismatch]
  sensor: [usual, swings, meals, ripple, one_a_day, two_a_day, four_a_day, five_a_day, six_a_day, offset, drift]
inputs:
  cgm: {measures: sensor, sd: 1, gate: 12, censored: {below: 40, above: 400}, missing_below: 39}
  fingerstick: {measures: glucose, sd: 8, gate: 6}
volatility: {input: cgm, memory: 1days, strength: 5}
