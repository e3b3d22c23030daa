# Fitted to two public data sets; README.md gives the credit and the command. Not a medical device.
models:
  glucose:
    family: kalman
    components:
      usual: {type: reverting, mean: 137.55, sd: 31.31, timescale: 5days}
      swings: {type: oscillation, sd: 23.74, period: 8.376h, timescale: 57.94min, steady: true}
      one_a_day: {type: oscillation, sd: 14.14, period: 24h, timescale: 10days}
      four_a_day: {type: oscillation, sd: 6.385, period: 6h, timescale: 10days}
      five_a_day: {type: oscillation, sd: 4.716, period: 4.8h, timescale: 10days}
      meals: {type: oscillation, sd: 26.65, period: 3.829h, timescale: 32.81min}
      offset: {type: bias, mean: -12, sd: 20.96, timescale: 39.09days}
      mismatch: {type: bias, sd: 18, timescale: 15min}
    variables:
      glucose: [usual, swings, one_a_day, four_a_day, five_a_day, meals, mismatch]
      sensor: [usual, swings, one_a_day, four_a_day, five_a_day, meals, offset]
    inputs:
      cgm: {measures: sensor, sd: 1.104, gate: 12, censored: {below: 40, above: 400}, missing_below: 39}
      fingerstick: {measures: glucose, sd: 8, gate: 6}
    volatility: {input: cgm, memory: 1days, strength: 5}
    forecast: [30min]
    events:
      low: {variable: glucose, below: 70, in: 30min}
