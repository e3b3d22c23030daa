models:
  sepsis:
    family: network
    network: sepsis.yaml
  burglary:
    family: network
    network: burglary.yaml
  harvest:
    family: network
    network: harvest.yaml
