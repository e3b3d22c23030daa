name: Sepsis
variables:
  immunocompromised: {probs: 0.15}
  infection:
    table:
      immunocompromised=yes: 0.40
      immunocompromised=no: 0.10
  fever:
    table:
      infection=yes: 0.85
      infection=no: 0.05
  high_white_count:
    table:
      fever=yes: 0.80
      fever=no: 0.20
  bacteraemia:
    table:
      infection=yes: 0.30
      infection=no: 0.01
  positive_culture:
    table:
      bacteraemia=yes: 0.90
      bacteraemia=no: 0.05
