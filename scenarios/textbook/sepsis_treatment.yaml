# The utilities are illustrative: a missed infection loses 30, needless treatment 8, and a culture 0.5.
name: Treating suspected sepsis
network: sepsis.yaml
vary: positive_culture=yes | bacteraemia=yes
choose:
  treat: &treat {variable: infection, chance: {yes: 90, no: 92}}
  wait: &wait {variable: infection, chance: {yes: 60, no: 100}}
  culture:
    utility: -0.5
    variable: positive_culture
    chance:
      yes: {choose: {treat: *treat, wait: *wait}}
      no: {choose: {treat: *treat, wait: *wait}}
