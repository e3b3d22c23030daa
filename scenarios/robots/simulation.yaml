robots:
  model: robots
  entities: 3
  tick: 200ms
  landmarks: landmarks.csv
  drive: {speed: 0.5, turn_rate: 1.0, lag: 100ms, scale_error: 0.03, slip: 0.1}
  camera:
    every: 400ms
    reach: 6
    field_of_view: 3.14
    range_sd: 0.05
    range_sd_per_metre: 0.01
    bearing_sd: 0.02
    missed: 0.1
    misread: 0.01
  labels: {every: 1s, delay: 2s}
  link: {lost: 0.01, late: 0.02, late_by: 1s, repeated: 0.01, outages: {every: 5min, lasting: 1s}}
