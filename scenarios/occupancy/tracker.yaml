# Fitted to 8,143 labelled rows of 'datatraining.txt'.
# Settings were chosen and scored on 8,143 rows, leaving out days in turn.
# This model: Brier 0.01084 ± 0.0073, log loss 0.05094 ± 0.032, accuracy 98.8%.
# The base rate alone: Brier 0.1672, log loss 0.5170, accuracy 78.8%.
#   no: precision 99.7%, recall 98.8%
#   yes: precision 95.5%, recall 99.1%
# Calibration: calibration error 0.005589 ± 0.0033, observed over expected 0.9755 ± 0.039, slope 0.9614 ± 0.27.
# Separation: AUROC 0.9925 ± 0.0069, resolution 0.1566 ± 0.045, uncertainty 0.1672 ± 0.049.
# Caution: too few independent cases of 'yes' to trust these scores: 5, where 10 are needed.
# These inputs did not help, and have weight 0: 'Temperature', 'Humidity'.
# Rates are 4 times those of the labels, which scored better.
# These often rest at 0, so they are not stuck there: 'Light'.
models:
  occupancy:
    family: hmm
    variable: occupied
    states: [no, yes]
    rates:
      no: {yes: 0.7728}
      yes: {no: 2.867}
    rates_per: 1h
    inputs:
      Temperature:
        unit: °C
        weight: 0.0
        correlation_time: 1min
        outliers: 0.01
        gaussian:
          no: {mean: 20.3349, sd: 0.9105}
          yes: {mean: 21.6732, sd: 0.623}
      Humidity:
        unit: "%"
        weight: 0.0
        correlation_time: 1min
        outliers: 0.01
        gaussian:
          no: {mean: 25.35, sd: 5.295}
          yes: {mean: 27.148, sd: 6.127}
      Light:
        unit: lx
        correlation_time: 4min
        outliers: 0.01
        mixture:
          no:
            - {weight: 0.8106, mean: 0.062, sd: 4.374}
            - {weight: 0.1894, mean: 144.7, sd: 148.9}
          yes:
            - {weight: 0.7915, mean: 450.53, sd: 23.62}
            - {weight: 0.2085, mean: 495.95, sd: 67.99}
        rests_at: 0
      CO2:
        unit: ppm
        correlation_time: 15min
        outliers: 0.01
        mixture:
          no:
            - {weight: 0.8446, mean: 445.65, sd: 15.81}
            - {weight: 0.1554, mean: 732.9, sd: 281.5}
          yes:
            - {weight: 0.8005, mean: 886.6, sd: 202.8}
            - {weight: 0.1995, mean: 1643.8, sd: 300.7}
    table:
      time: date
      labels: {occupied: Occupancy}
