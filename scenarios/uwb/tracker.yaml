# Fitted to 1,818 readings of 'first-half.jsonl': log-likelihood 1808.410.
# Fitted without the last fifth of the rows, its log-likelihood there is 1.0715 a row.
# Its beliefs about x are scored on 364 labels there.
# This model: RMSE 0.02064 ± 0.0025, CRPS 0.01147 ± 0.0012, 90% coverage 0.9451 ± 0.026.
# Its beliefs about y are scored on 364 labels there.
# This model: RMSE 0.02686 ± 0.0027, CRPS 0.01613 ± 0.0017, 90% coverage 0.761 ± 0.064.
# The data cannot tell robot.motion.forward_noise from 0. It is set to the most they allow, 0.01.
# The data cannot tell robot.motion.sideways_noise from 0. It is set to the most they allow, 0.01002.
# The data cannot tell robot.motion.drift from 0. It is set to the most they allow, 0.001208.
# The data only bound robot.sightings.outliers. It is left as near to its start as they allow.
# The data cannot tell robot.sightings.range_bias_sd from 0. It is set to the most they allow, 0.01598.
# The data cannot pin these down, so they keep their values: robot.motion.turn_slip.
models:
  uwb:
    family: particle
    robot:
      landmarks: landmarks.csv
      sightings:
        reads: range
        range_gain_sd: 0.01
        biases: {'105': 0.0036, '107': -0.037, '108': 0.0542, '109': -0.0208}
        outliers: 0.0126
        delay: 0.1013
        range_gain: 1.0422
        range_sd: 0.00773
        range_sd_per_metre: 0.03158
        range_bias_sd: 0.01598
        bias_metres: 0.6901
        range_offset: -0.009468
      motion: {speed_gain: 0.97021, turn_gain: 0.99815, forward_noise: 0.01, sideways_noise: 0.01002, 
          veer_noise: 0.06065, turn_noise: 0.03011, drift: 0.001208, lag: 0.1358}
    table:
      labels: {x: true_x, y: true_y}
      time: ts
      entity: entity
