"""First passages: the chance that a variable has entered some states or a range by each time."""
