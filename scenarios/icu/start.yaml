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
      HR: {}
      O2Sat: {}
      Temp: {}
      SBP: {}
      MAP: {}
      DBP: {}
      Resp: {}
      EtCO2: {}
      BaseExcess: {}
      HCO3: {}
      FiO2: {}
      pH: {}
      PaCO2: {}
      SaO2: {}
      AST: {}
      BUN: {}
      Alkalinephos: {}
      Calcium: {}
      Chloride: {}
      Creatinine: {}
      Bilirubin_direct: {}
      Glucose: {}
      Lactate: {}
      Magnesium: {}
      Phosphate: {}
      Potassium: {}
      Bilirubin_total: {}
      TroponinI: {}
      Hct: {}
      Hgb: {}
      PTT: {}
      WBC: {}
      Fibrinogen: {}
      Platelets: {}
      Age: {}
      Gender: {}
      HospAdmTime: {}
      ICULOS: {}
