# The numbers are illustrative.
name: Fever
variables:
  cold: {probs: 0.1}
  flu: {probs: 0.05}
  malaria: {probs: 0.001}
  fever:
    noisy_or:
      causes:  # the chance that each alone causes fever, leak excluded
        cold=yes: 0.4
        flu=yes: 0.8
        malaria=yes: 0.9
      leak: 0  # the chance of fever with none of them
