# An example for simulated patients, whose episodes last about a minute. Not a medical device.
models:
  ward:
    family: hmm
    variable: sepsis
    states: [no, yes]
    # Eight times the true rates. Signs trail the illness, and true rates would leave the belief too sure.
    rates: {no: {yes: 4}, yes: {no: 10.5}}
    rates_per: 1min
    refresh: 5s
    stale_after: 15s
    alarms:
      sepsis: {of: sepsis.yes, raise: 0.7, clear: 0.2, dwell: 3s, urgent: 0.98}
    inputs:
      # A vital sign changes slowly, so readings a second apart are not independent evidence.
      hr:
        unit: bpm
        gaussian: {no: {mean: 81, sd: 10.5}, yes: {mean: 102, sd: 12.5}}
        correlation_time: 4s
        outliers: 0.02
        min: 20
        max: 300
      temp:
        unit: °C
        gaussian: {no: {mean: 36.95, sd: 0.43}, yes: {mean: 38.1, sd: 0.58}}
        correlation_time: 4s
        outliers: 0.02
        min: 25
        max: 45
      resp:
        unit: /min
        gaussian: {no: {mean: 16.3, sd: 3.3}, yes: {mean: 21.5, sd: 3.8}}
        correlation_time: 4s
        outliers: 0.02
        min: 0
        max: 80
      lactate:
        unit: mmol/L
        molar_mass: 90.08
        gaussian: {no: {mean: 1.4, sd: 0.5}, yes: {mean: 2.95, sd: 0.75}}
        lateness: 1min
        outliers: 0.02
        min: 0
        max: 30
      # An outside classifier, trained on equal numbers of well and ill patients. It reads none of the above.
      risk: {evidence: classifier, trained_prior: {no: 0.5, yes: 0.5}, outliers: 0.05, expires: 5s}
      # The other model's belief. Its heart rate and temperature would count hr and temp a second time.
      oxygen:
        unit: "%"
        from: vitals.oxygen
        gaussian: {no: {mean: 97.2, sd: 1.5}, yes: {mean: 94, sd: 1.8}}
        correlation_time: 10s
        outliers: 0.02

  vitals:
    family: particle
    particles: 500
    refresh: 5s
    stale_after: 15s
    vitals:
      heart_rate: {mean: 86, sd: 14, timescale: 45s}
      temperature: {mean: 37.25, sd: 0.7, timescale: 55s}
      oxygen: {mean: 96.4, sd: 2.3, timescale: 45s, max: 100}
    inputs:
      hr: {unit: bpm, measures: heart_rate, sd: 3, outliers: 0.02, min: 20, max: 300}
      temp: {unit: °C, measures: temperature, sd: 0.15, outliers: 0.01, min: 25, max: 45}
      # Whole percentages, so a reading of 100 means 99.5 or more.
      spo2: {unit: "%", measures: oxygen, sd: 0.95, dof: 8, censored: {above: 99.5}, min: 40, max: 100}
    forecast: [10s]
    events:
      fast_pulse: {variable: heart_rate, above: 100, in: 10s}
      low_oxygen: {variable: oxygen, below: 92}
