# Fitted from start.yaml; README.md gives the credit and the command.
family: kalman
components:
  usual: {type: reverting, mean: 111.1, sd: 1.148, timescale: 5days}
  swings: {type: oscillation, sd: 9.196, period: 8.441h, timescale: 25.38min}
  meals: {type: oscillation, sd: 32.36, period: 2.633h, timescale: 22.53min}
  ripple: {type: oscillation, sd: 11.69, period: 55.62min, timescale: 87.75}
  one_a_day: {type: oscillation, sd: 5.958, period: 24h, timescale: 20days}
  two_a_day: {type: oscillation, sd: 3.867, period: 12h, timescale: 20days}
  four_a_day: {type: oscillation, sd: 3.583, period: 6h, timescale: 20days}
  five_a_day: {type: oscillation, sd: 2.389, period: 4.8h, timescale: 20days}
  six_a_day: {type: oscillation, sd: 1.352, period: 4h, timescale: 20days}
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
