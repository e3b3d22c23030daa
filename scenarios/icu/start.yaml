# The design of the model. `tracker fit --from` grows its trees and learns its curves.
models:
  icu:
    family: logit
    variable: sepsis
    refresh: 1h
    stale_after: 6h
    calibration: {recalibrate: true}
    table: {time: ICULOS, time_unit: 1h, entity: patient, labels: {sepsis: SepsisLabel}}
    derived:
      shock_index: {ratio: [HR, SBP]}
      urea_ratio: {ratio: [BUN, Creatinine]}
      HR_mean: {mean: HR, over: 6h}
      Resp_mean: {mean: Resp, over: 6h}
      SBP_min: {min: SBP, over: 12h}
      O2Sat_mean: {mean: O2Sat, over: 6h}
      Temp_max: {max: Temp, over: 12h}
      Temp_slope: {slope: Temp, over: 12h}
      Temp_usual: {mean: Temp}
      HR_usual: {mean: HR}
      HR_slope: {slope: HR, over: 6h}
      Resp_usual: {mean: Resp}
      WBC_trend: {slope: WBC}
      Platelets_trend: {slope: Platelets}
      FiO2_wait: {since: FiO2}
      pH_wait: {since: pH}
      Lactate_wait: {since: Lactate}
      FiO2_count: {count: FiO2, over: 24h}
      Lactate_count: {count: Lactate, over: 24h}
    learned:
      course: {}
    inputs:
      HR: {unit: bpm}
      O2Sat: {unit: "%"}
      Temp: {unit: °C}
      SBP: {unit: mmHg}
      MAP: {unit: mmHg}
      DBP: {unit: mmHg}
      Resp: {unit: /min}
      EtCO2: {unit: mmHg}
      BaseExcess: {unit: mmol/L}
      HCO3: {unit: mmol/L}
      FiO2: {unit: "1"}
      pH: {}
      PaCO2: {unit: mmHg}
      SaO2: {unit: "%"}
      AST: {unit: U/L}
      BUN: {unit: mg/dL, molar_mass: 28.014}
      Alkalinephos: {unit: U/L}
      Calcium: {unit: mg/dL, molar_mass: 40.078}
      Chloride: {unit: mmol/L}
      Creatinine: {unit: mg/dL, molar_mass: 113.12}
      Bilirubin_direct: {unit: mg/dL, molar_mass: 584.66}
      Glucose: {unit: mg/dL, molar_mass: 180.16}
      Lactate: {unit: mmol/L, molar_mass: 90.08}
      Magnesium: {unit: mg/dL, molar_mass: 24.305}
      Phosphate: {unit: mg/dL, molar_mass: 30.974}
      Potassium: {unit: mmol/L}
      Bilirubin_total: {unit: mg/dL, molar_mass: 584.66}
      TroponinI: {unit: ng/mL}
      Hct: {unit: "%"}
      Hgb: {unit: g/dL}
      PTT: {unit: s}
      WBC: {}
      Fibrinogen: {unit: mg/dL}
      Platelets: {}
      Age: {}
      Gender: {}
      HospAdmTime: {unit: h}
      ICULOS: {unit: h}
