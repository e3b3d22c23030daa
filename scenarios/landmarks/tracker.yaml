# Wheeled robots with a camera, on a floor with numbered landmarks. See README.md.
models:
  landmarks:
    family: particle
    particles: 2000
    robot:
      landmarks: landmarks.csv
      motion:
        lag: 0.2s
        speed_gain: 1.03
        turn_gain: 0.93
        turn_slip: 0.08
        forward_noise: 0.05
        sideways_noise: 0.02
        veer_noise: 0.07
        turn_noise: 0.12
        drift: 0.003
      sightings:
        range_is: depth
        range_gain: 1.025
        range_offset: 0.04
        range_gain_sd: 0.02
        range_sd: 0.02
        range_sd_per_metre: 0.01
        bearing_sd: 0.018
