# Fitted to 6,332 readings of 'robots-1-to-3.jsonl': log-likelihood 18557.619.
# Fitted without 1 of 3 entities, its log-likelihood there is 0.7496 a row.
# Its beliefs about x are scored on 11,557 labels there.
# This model: RMSE 0.03944 ± 0.009, CRPS 0.0168 ± 0.0029, 90% coverage 0.8964 ± 0.027.
# Its beliefs about y are scored on 11,557 labels there.
# This model: RMSE 0.09827 ± 0.034, CRPS 0.02695 ± 0.0067, 90% coverage 0.8834 ± 0.047.
# Its beliefs about theta are scored on 11,557 labels there.
# This model: RMSE 0.1036 ± 0.021, CRPS 0.02809 ± 0.0072, 90% coverage 0.9213 ± 0.024.
# The noises are set so that the beliefs cover the labels.
# The data only bound robot.sightings.outliers. It is left as near to its start as they allow.
# The data cannot tell robot.motion.sideways_noise from 0. It is set to the most they allow, 0.0139.
# The data cannot tell robot.motion.drift from 0. It is set to the most they allow, 0.002365.
# The data cannot tell robot.sightings.range_sd from 0. It is set to the most they allow, 0.01067.
# Its ranges are depths, as a camera's are, so range_is says so.
models:
  landmarks:
    family: particle
    robot:
      landmarks: landmarks.csv
      sightings: {range_gain_sd: 0.02, range_is: depth, outliers: 0.0103, delay: 0.06854, range_gain: 1.05293, 
          range_sd: 0.01067, range_sd_per_metre: 0.013625, range_offset: 0.04267, bearing_sd: 0.013265, 
          bearing_offset: -0.000337}
      motion: {speed_gain: 1.051, turn_gain: 0.9373, forward_noise: 0.03411, sideways_noise: 0.0139, 
          veer_noise: 0.05781, turn_noise: 0.13987, drift: 0.002365, turn_slip: 0.10855, lag: 0.1607}
    table:
      labels: {x: true_x, y: true_y, theta: true_theta}
      time: ts
      entity: entity
