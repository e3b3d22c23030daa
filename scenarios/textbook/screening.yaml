name: Screening
variables:
  disease: {probs: 0.01}
  test:
    states: [negative, positive]
    table:
      disease=yes: {positive: 0.95}  # sensitivity
      disease=no: {negative: 0.90}   # specificity
