# Small models for the routes in docs/guides/devices.md. Their numbers are invented.
models:
  room: {family: room}
  climate:
    family: kalman
    components:
      temperature: {type: level, mean: 18, sd: 20, wander: 1, per: 1h}
    inputs:
      temperature: {unit: °C, sd: 0.3}
  sleeper:
    family: kalman
    stale_after: 5h
    components:
      temperature: {type: level, mean: 18, sd: 20, wander: 1, per: 1h}
    inputs:
      temperature: {sd: 0.3, every: irregular}
  robot:
    family: particle
    robot: {}
    inputs: {velocity: {}}
  vehicle:
    family: particle
    robot: {}
    inputs: {gps: {}}
  phone:
    family: particle
    robot: {}
    stale_after: 30min
    refresh: null
    inputs:
      gps: {every: irregular}
  rover:
    family: particle
    particles: 500
    robot: {map: ../../../scenarios/laser/map.yaml}
  glucose:
    family: kalman
    components:
      glucose: {type: level, mean: 120, sd: 40, wander: 20, per: 1h}
    inputs:
      cgm:
        measures: glucose
        unit: mg/dL
        molar_mass: 180.16
        sd: 8
        censored: {below: 40, above: 400}
        missing_below: 39
  pressure:
    family: kalman
    components:
      systolic: {type: level, mean: 120, sd: 20, wander: 5, per: 1h}
      diastolic: {type: level, mean: 75, sd: 15, wander: 5, per: 1h}
    inputs:
      systolic: {unit: mmHg, sd: 6, censored: {below: 60}, lateness: 1d}
      diastolic: {unit: mmHg, sd: 6, lateness: 1d}
