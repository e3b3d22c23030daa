models:
  robots:
    family: particle
    particles: 1000
    refresh: 5s
    stale_after: 15s
    robot:
      landmarks: landmarks.csv
      motion: {lag: 100ms, forward_noise: 0.05, sideways_noise: 0.02, veer_noise: 0.03, turn_noise: 0.06}
      sightings: {range_sd: 0.05, range_sd_per_metre: 0.009, bearing_sd: 0.016}
