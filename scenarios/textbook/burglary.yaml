name: Burglary
variables:
  burglary: {probs: 0.001}
  earthquake: {probs: 0.002}
  alarm:
    table:
      burglary=yes, earthquake=yes: 0.95
      burglary=yes, earthquake=no: 0.94
      burglary=no, earthquake=yes: 0.29
      burglary=no, earthquake=no: 0.001
  john_calls:
    table:
      alarm=yes: 0.90
      alarm=no: 0.05
  mary_calls:
    table:
      alarm=yes: 0.70
      alarm=no: 0.01
