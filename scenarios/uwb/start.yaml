# What `tracker fit` starts from, and a fair start for other hardware. See README.md.
models:
  uwb:
    family: particle
    robot:
      landmarks: landmarks.csv
      sightings: {reads: range, range_gain_sd: 0.01}
