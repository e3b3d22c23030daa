"""The `anomaly` family.

`update` takes a reading through `readings`, `rhythms`, `regressions`, `charts` and `episodes`, in that order.
"""
