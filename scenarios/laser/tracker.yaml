# Robots with odometry and a laser scanner, on a ROS map. See README.md.
models:
  laser:
    family: particle
    particles: 2000
    robot:
      map: map.yaml
      motion: {forward_noise: 0.1, sideways_noise: 0.08, veer_noise: 0.1, turn_noise: 0.12, turn_shift: 0.08}
