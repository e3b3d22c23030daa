# The numbers are illustrative.
name: Harvest
variables:
  subsidy: {probs: 0.3}
  harvest:
    normal: {mean: 5, sd: 1}
  cost:
    normal:
      subsidy=no: {mean: 12.5, slopes: {harvest: -0.5}, sd: 1}
      subsidy=yes: {mean: 7.5, slopes: {harvest: -0.5}, sd: 1}
  buys:
    probit: {intercept: 6, weights: {cost: -1}}
