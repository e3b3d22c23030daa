# The design of each member of the `glucose` ensemble, with rough numbers for a fit to start from.
models:
  glucose:
    family: kalman
    components:
      usual: {type: reverting, mean: 130, sd: 1, timescale: 5days}
      swings: {type: oscillation, sd: 20, period: 16h, timescale: 30min}
      meals: {type: oscillation, sd: 35, period: 3h, timescale: 25min}
      lagged: {type: follower, follows: [swings, meals], timescale: 5min}
      ripple: {type: oscillation, sd: 4, period: 1h, timescale: 90s}
      one_a_day: {type: oscillation, sd: 10, period: 24h, timescale: 20days, steady: true}
      two_a_day: {type: oscillation, sd: 8, period: 12h, timescale: 20days, steady: true}
      three_a_day: {type: oscillation, sd: 5, period: 8h, timescale: 20days, steady: true}
      four_a_day: {type: oscillation, sd: 5, period: 6h, timescale: 20days, steady: true}
      five_a_day: {type: oscillation, sd: 4, period: 4.8h, timescale: 20days, steady: true}
      six_a_day: {type: oscillation, sd: 2, period: 4h, timescale: 20days, steady: true}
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
