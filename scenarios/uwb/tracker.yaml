# Fitted to 1,818 readings of 'first-half.jsonl': log-likelihood 1807.561.
# Fitted without the last fifth of the rows, its log-likelihood there is 1.0858 a row.
# Its beliefs about x are scored on 364 labels there.
# This model: RMSE 0.02128 ± 0.0026, CRPS 0.01189 ± 0.0013, 90% coverage 0.9396 ± 0.027.
# Its beliefs about y are scored on 364 labels there.
# This model: RMSE 0.02499 ± 0.0032, CRPS 0.01411 ± 0.0017, 90% coverage 0.8187 ± 0.056.
# The data cannot tell robot.motion.forward_noise from 0. It is set to the most they allow, 0.01.
# The data cannot tell robot.motion.sideways_noise from 0. It is set to the most they allow, 0.01.
# The data cannot tell robot.motion.drift from 0. It is set to the most they allow, 0.001157.
# The data only bound robot.sightings.outliers. It is left as near to its start as they allow.
# The data cannot tell robot.sightings.range_sd from 0. It is set to the most they allow, 0.005562.
# The data cannot pin these down, so they keep their values: robot.motion.turn_slip.
models:
  uwb:
    family: particle
    robot:
      landmarks: landmarks.csv
      sightings:
        reads: range
        range_gain_sd: 0.01
        biases: {'105': 0.0045, '107': -0.0337, '108': 0.0505, '109': -0.0214}
        outliers: 0.01495
        delay: 0.0974
        range_gain: 1.026
        range_sd: 0.005562
        range_sd_per_metre: 0.03014
        range_bias_sd: 0.01952
        bias_metres: 0.5426
        range_offset: -0.002945
      motion: {speed_gain: 0.97091, turn_gain: 0.99637, forward_noise: 0.01, sideways_noise: 0.01, veer_noise: 
          0.05687, turn_noise: 0.0305, drift: 0.001157, lag: 0.1357}
    table:
      labels: {x: true_x, y: true_y}
      time: ts
      entity: entity
