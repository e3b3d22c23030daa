models:
  uwb:
    family: particle
    robot:
      landmarks: landmarks.csv
      sightings: {reads: range}
