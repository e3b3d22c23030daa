# Fitted to 3,580 labelled rows of 'sms.csv'.
# Settings were chosen and scored on 3,580 rows, leaving out rows in turn.
# This model: Brier 0.006991 ± 0.001, log loss 0.0331 ± 0.0047, accuracy 99.2%.
# The base rate alone: Brier 0.1082, log loss 0.3738, accuracy 87.7%.
#   ham: precision 99.2%, recall 99.8%
#   spam: precision 98.8%, recall 94.3%
# Calibration: calibration error 0.00271 ± 0.0012, observed over expected 1 ± 0.011, slope 1 ± 0.081.
# Separation: AUROC 0.9925 ± 0.0024, resolution 0.1014 ± 0.0013, uncertainty 0.1082 ± 0.00043.
# Most telling terms for ham: 'lt', 'gt', '& lt', 'lt ;', '& gt', 'gt ;', ': )', '; #', '# &', 'he'.
# Most telling terms for spam: 'claim', '£', '150p', 'prize', 'www', 'www .', '£ 1', '150p /', 'your mobile', 'nokia'.
models:
  spam:
    family: naive_bayes
    variable: class
    states: [ham, spam]
    prior: {ham: 0.8764, spam: 0.1236}
    inputs:
      text:
        weight: 0.2189
        words:
          vocabulary: vocabulary.json
          smoothing: 0.3
          bias: {ham: 0.0, spam: 34.0}
    table:
      labels: {class: class}
