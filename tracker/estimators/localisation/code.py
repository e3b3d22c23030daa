"""How an operation is written: a row of `WIDTH` numbers, the first of which is its kind."""

SET, FORGET, SUSPECT, SWITCH, SPLIT, DRIVE, ODOMETRY, COAST = range(8)
FIX, GPS, POSE, HEADING, VELOCITY, SIGHTING = range(8, 14)
# The columns of a motion. The odometry's arc may be a reset, with a chance, and then the second arc holds.
KIND, ELAPSED, VIEW, AHEAD, ASIDE, TURN, SPEED, SLIDE, TURN_RATE, RESET, SINCE = range(11)
FADING = RESET
# Those of a reading: where its sensor is mounted, up to three values or NaN, and more by its kind.
MOUNT, VALUE = 1, 4
XX, XY, YY, XT, YT, TT, VAGUENESS = range(7, 14)
"""A fix's covariance, and the variance of the belief before it, which the kernel works out."""
MARK, WORTH, SOURCE, SLOT, BIAS, AMONG = 7, 9, 10, 11, 12, 13
RANGE, BEARING, RSSI = range(VALUE, VALUE + 3)
WAITED = 14
"""The seconds since a fix's last reading of position, or for which a sighting's landmark is the only one."""
WIDTH = 15
