# A water pump, watched with no labels and no fit. See README.md.
models:
  pump:
    family: anomaly
    learning: 400 # Leave this out if the pump's duty changes over the day, and it learns for a day.
    inputs:
      Accelerometer1RMS: {unit: g}
      Accelerometer2RMS: {unit: g}
      Current: {unit: A}
      Pressure: {unit: bar}
      Temperature: {unit: °C}
      Thermocouple: {unit: °C}
      Voltage: {unit: V}
      Volume Flow RateRMS: {unit: L/min}
    alarms:
      abnormal: {of: anomalous.yes, raise: 0.5}
