name: Holmes
variables:
  burglary: {probs: 0.0001}
  alarm:
    table:
      burglary=yes: 0.95
      burglary=no: 0.01
  watson_calls:
    table:
      alarm=yes: 0.9
      alarm=no: 0.3
  gibbons_calls:
    table:
      alarm=yes: 0.4
      alarm=no: 0.1
