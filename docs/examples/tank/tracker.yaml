models:
  tank:
    family: particle
    custom:
      file: tank.py
      parameters: {height: 2, litres_per_metre: 500, drain: 2, slosh: 0.005}
    inputs:
      pump: {kind: control, min: 0, max: 10}
      outflow: {sd: 0.1, min: 0, max: 5}
      float_switch: {min: 0, max: 1}
