# Fitted to 6,332 readings of 'robots-1-to-3.jsonl': log-likelihood 18486.762.
# Fitted without 1 of 3 entities, its log-likelihood there is 0.7398 a row.
# Its beliefs about x are scored on 11,557 labels there.
# This model: RMSE 0.03956 ± 0.0094, CRPS 0.01675 ± 0.003, 90% coverage 0.9079 ± 0.024.
# Its beliefs about y are scored on 11,557 labels there.
# This model: RMSE 0.09796 ± 0.034, CRPS 0.02668 ± 0.0066, 90% coverage 0.888 ± 0.047.
# Its beliefs about theta are scored on 11,557 labels there.
# This model: RMSE 0.1036 ± 0.021, CRPS 0.02808 ± 0.0072, 90% coverage 0.9232 ± 0.024.
# The noises are set so that the beliefs cover the labels.
# The data only bound robot.sightings.outliers. It is left as near to its start as they allow.
# The data cannot tell robot.motion.sideways_noise from 0. It is set to the most they allow, 0.01368.
# The data cannot tell robot.motion.drift from 0. It is set to the most they allow, 0.002352.
# The data cannot tell robot.sightings.range_sd from 0. It is set to the most they allow, 0.01056.
# Its ranges are depths, as a camera's are, so range_is says so.
models:
  landmarks:
    family: particle
    robot:
      landmarks: landmarks.csv
      sightings: {range_gain_sd: 0.02, range_is: depth, outliers: 0.01035, delay: 0.06806, range_gain: 1.05047,
        range_sd: 0.01056, range_sd_per_metre: 0.01377, range_offset: 0.04258, bearing_sd: 0.013633, 
          bearing_offset: -0.000445}
      motion: {speed_gain: 1.05052, turn_gain: 0.9374, forward_noise: 0.03422, sideways_noise: 0.01368, 
          veer_noise: 0.05689, turn_noise: 0.14016, drift: 0.002352, turn_slip: 0.10816, lag: 0.1595}
    table:
      labels: {x: true_x, y: true_y, theta: true_theta}
      time: ts
      entity: entity
