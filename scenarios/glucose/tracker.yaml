# Fitted to two public data sets; README.md gives the credit and the command. Not a medical device.
models:
  glucose:
    family: kalman
    components:
      usual: {type: reverting, mean: 146.71, sd: 26.67, timescale: 15.31days}
      drift: {type: reverting, sd: 19.05, timescale: 61.08min}
      meals: {type: oscillation, sd: 31.15, period: 4.529h, timescale: 22.51min}
      one_a_day: {type: oscillation, sd: 14.71, period: 24h, timescale: 63.78days}
      four_a_day: {type: oscillation, sd: 5.784, period: 6h, timescale: 40.54days}
      five_a_day: {type: oscillation, sd: 4.849, period: 4.8h, timescale: 39.73days}
      tissue: {type: follower, follows: [usual, drift, meals, one_a_day, four_a_day, five_a_day], timescale: 15.99min}
      offset: {type: bias, mean: -19.69, sd: 16.55, timescale: 30.02days}
    variables:
      glucose: [usual, drift, meals, one_a_day, four_a_day, five_a_day]
      sensor: {tissue: 0.9777, offset: 1}
    inputs:
      cgm: {measures: sensor, sd: 0.9057, gate: 8, censored: {below: 40, above: 400}, missing_below: 39}
      fingerstick: {measures: glucose, sd: 21.57, gate: 6}
    volatility: {input: cgm, memory: 54.64min, strength: 2.175}
    forecast: [30min]
    events:
      low: {variable: glucose, below: 70, in: 30min}
