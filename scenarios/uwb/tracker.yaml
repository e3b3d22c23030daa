# Fitted to 1,818 readings of 'first-half.jsonl': log-likelihood 1800.248.
# Fitted without the last fifth of the rows, its log-likelihood there is 1.0862 a row.
# Its beliefs about x are scored on 364 labels there.
# This model: RMSE 0.02082 ± 0.0026, CRPS 0.01168 ± 0.0012, 90% coverage 0.9423 ± 0.026.
# Its beliefs about y are scored on 364 labels there.
# This model: RMSE 0.02552 ± 0.0032, CRPS 0.01463 ± 0.0017, 90% coverage 0.8077 ± 0.056.
# The data cannot tell robot.motion.forward_noise from 0. It is set to the most they allow, 0.01007.
# The data cannot tell robot.motion.sideways_noise from 0. It is set to the most they allow, 0.01008.
# The data cannot tell robot.motion.drift from 0. It is set to the most they allow, 0.001173.
# The data only bound robot.sightings.outliers. It is left as near to its start as they allow.
# The data cannot tell robot.sightings.range_sd from 0. It is set to the most they allow, 0.005482.
# The data cannot pin these down, so they keep their values: robot.motion.turn_slip.
models:
  uwb:
    family: particle
    robot:
      landmarks: landmarks.csv
      sightings:
        reads: range
        range_gain_sd: 0.01
        biases: {'105': 0.0047, '107': -0.0349, '108': 0.0515, '109': -0.0213}
        outliers: 0.01434
        delay: 0.0968
        range_gain: 1.02757
        range_sd: 0.005482
        range_sd_per_metre: 0.0286
        range_bias_sd: 0.01822
        bias_metres: 0.5578
        range_offset: -0.00439
      motion: {speed_gain: 0.97179, turn_gain: 0.99722, forward_noise: 0.01007, sideways_noise: 0.01008, 
          veer_noise: 0.05869, turn_noise: 0.03075, drift: 0.001173, lag: 0.1356}
    table:
      labels: {x: true_x, y: true_y}
      time: ts
      entity: entity
