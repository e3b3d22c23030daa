# The design of each member of the `glucose` ensemble, with rough numbers for a fit to start from.
models:
  glucose:
    family: kalman
    components:
      usual: {type: reverting, mean: 130, sd: 20, timescale: 5days}
      swings: {type: oscillation, sd: 15, period: 12h, timescale: 40min}
      meals: {type: oscillation, sd: 35, period: 4h, timescale: 40min}
      ripple: {type: oscillation, sd: 5, period: 1h, timescale: 5min}
      one_a_day: {type: oscillation, sd: 10, period: 24h, timescale: 20days}
      two_a_day: {type: oscillation, sd: 8, period: 12h, timescale: 20days}
      four_a_day: {type: oscillation, sd: 6, period: 6h, timescale: 20days}
      five_a_day: {type: oscillation, sd: 5, period: 4.8h, timescale: 20days}
      six_a_day: {type: oscillation, sd: 3, period: 4h, timescale: 20days}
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
