"""Localisation of robots, tags and vehicles, by a weighted sum of Gaussians.

`operations` turns a step into rows of numbers, and `passes` runs those on the hypotheses, with the kernels in
`motion`, `sensors`, `weighing`, `update` and `mixture`. `layout`, `code` and `setting` say where each number
lies. `laser` weighs scans, and `filter` joins it all.
"""
