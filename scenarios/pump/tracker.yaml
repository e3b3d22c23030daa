# A water pump, watched with no labels and no fit. See README.md.
models:
  pump:
    family: anomaly
    learning: 400 # Leave this out if the pump's duty changes over the day, and it learns for a day.
    inputs:
      Accelerometer1RMS: {}
      Accelerometer2RMS: {}
      Current: {}
      Pressure: {}
      Temperature: {}
      Thermocouple: {}
      Voltage: {}
      Volume Flow RateRMS: {}
    alarms:
      abnormal: {of: anomalous.yes, raise: 0.5}
