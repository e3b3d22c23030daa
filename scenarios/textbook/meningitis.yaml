name: Meningitis
variables:
  meningitis: {probs: 0.0001}
  stiff_neck:
    table:
      meningitis=yes: 0.5
      meningitis=no: 0.099959995999600  # makes P(stiff neck) 0.1 overall
