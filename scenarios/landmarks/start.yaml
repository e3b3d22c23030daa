# What `tracker fit` starts from, and a fair start for other hardware. See README.md.
models:
  landmarks:
    family: particle
    robot:
      landmarks: landmarks.csv
      sightings: {range_gain_sd: 0.02}
