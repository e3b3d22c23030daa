name: Dentist
variables:
  cavity: {probs: 0.2}
  toothache:
    table:
      cavity=yes: 0.6
      cavity=no: 0.1
  catch:
    table:
      cavity=yes: 0.9
      cavity=no: 0.2
