# Time is compressed so that there is something to watch: an episode lasts about a minute.
patients:
  entities: 6
  tick: 1s
  illness: {variable: sepsis, well_for: 2min, ill_for: 45s, onset: 3s}
  vitals:
    heart_rate: {mean: 80, between_patients: 7, wander: 6, timescale: 15s, when_ill: 24}
    temperature: {mean: 36.9, between_patients: 0.2, wander: 0.3, timescale: 30s, when_ill: 1.3}
    breathing: {mean: 16, between_patients: 1.5, wander: 2, timescale: 10s, when_ill: 6}
    lactate: {mean: 1.3, between_patients: 0.2, wander: 0.3, timescale: 30s, when_ill: 1.8}
    oxygen: {mean: 97.5, between_patients: 0.8, wander: 1, timescale: 20s, when_ill: -4, max: 100}
    # What only the outside classifier sees, such as the nurses' notes.
    appearance: {mean: 0, between_patients: 0.3, wander: 0.5, timescale: 10s, when_ill: 2}
  sensors:
    hr: {measures: heart_rate, models: [ward, vitals], sd: 3, decimals: 0, artefacts: 0.02, dropouts: 0.02}
    temp: {measures: temperature, models: [ward, vitals], sd: 0.15, every: 2s, artefacts: 0.01, dropouts: 0.05}
    resp: {measures: breathing, models: [ward], sd: 2, decimals: 0, min: 0, artefacts: 0.01, dropouts: 0.05}
    lactate: {measures: lactate, models: [ward], sd: 0.2, min: 0.1, every: 20s, delay: 10s}
    spo2: {measures: oxygen, models: [vitals], sd: 1, every: 2s, decimals: 0, max: 100, artefacts: 0.02, dropouts: 0.05}
    risk: {measures: appearance, models: [ward], sd: 0.7, every: 3s, decimals: 3, classifier: {trained_prior: 0.5}}
  labels:
    every: 3s
    delay: 3s
    models: {ward: [sepsis], vitals: [heart_rate, temperature, oxygen]}
  link: {lost: 0.01, late: 0.03, late_by: 4s, repeated: 0.01, outages: {every: 5min, lasting: 8s}}
