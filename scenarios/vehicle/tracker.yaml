# Anything with a GPS receiver, anywhere on Earth: a phone, a bicycle, a car or a field robot. See README.md.
models:
  vehicle:
    family: particle
    robot: {}
    inputs:
      gps: {}
