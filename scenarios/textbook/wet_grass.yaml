name: Wet grass
variables:
  rain: {probs: 0.2}
  sprinkler: {probs: 0.1}
  wet:
    table:
      rain=yes, sprinkler=yes: 0.99
      rain=yes, sprinkler=no: 0.90
      rain=no, sprinkler=yes: 0.90
      rain=no, sprinkler=no: 0.01
