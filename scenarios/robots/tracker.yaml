models:
  robots:
    family: particle
    robot: {landmarks: landmarks.csv}
