# A water pump, watched with no labels and no fit. See README.md.
models:
  pump:
    family: anomaly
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
