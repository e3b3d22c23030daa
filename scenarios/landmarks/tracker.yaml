# Fitted to 6,332 readings of 'robots-1-to-3.jsonl': log-likelihood 19001.531.
# Fitted without 1 of 3 entities, its log-likelihood there is 0.7653 a row.
# Its beliefs about x are scored on 11,557 labels there.
# This model: RMSE 0.03946 ± 0.009, CRPS 0.01682 ± 0.0029, 90% coverage 0.8974 ± 0.027.
# Its beliefs about y are scored on 11,557 labels there.
# This model: RMSE 0.09816 ± 0.034, CRPS 0.02683 ± 0.0067, 90% coverage 0.8854 ± 0.047.
# Its beliefs about theta are scored on 11,557 labels there.
# This model: RMSE 0.1036 ± 0.021, CRPS 0.0281 ± 0.0072, 90% coverage 0.9215 ± 0.024.
# The noises are set so that the beliefs cover the labels.
# The data only bound robot.sightings.outliers. It is left as near to its start as they allow.
# The data cannot tell robot.motion.sideways_noise from 0. It is set to the most they allow, 0.01408.
# The data cannot tell robot.motion.drift from 0. It is set to the most they allow, 0.002341.
# The data cannot tell robot.sightings.range_sd from 0. It is set to the most they allow, 0.01034.
# Its ranges are depths, as a camera's are, so range_is says so.
models:
  landmarks:
    family: particle
    robot:
      landmarks: landmarks.csv
      sightings: {range_gain_sd: 0.02, range_is: depth, outliers: 0.01031, delay: 0.06872, range_gain: 1.05239,
        range_sd: 0.01034, range_sd_per_metre: 0.011936, range_offset: 0.04273, bearing_sd: 0.01183, 
          bearing_offset: -0.000345}
      motion: {speed_gain: 1.05106, turn_gain: 0.9372, forward_noise: 0.03396, sideways_noise: 0.01408, 
          veer_noise: 0.0574, turn_noise: 0.14004, drift: 0.002341, turn_slip: 0.10853, lag: 0.1601}
    table:
      labels: {x: true_x, y: true_y, theta: true_theta}
      time: ts
      entity: entity
