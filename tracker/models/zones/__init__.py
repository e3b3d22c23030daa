"""Areas of the plane or of the Earth, and the chance that a position lies in one."""
