"""How an operation is written: a row of `WIDTH` numbers, the first of which is its kind."""

SET, FORGET, SWITCH, SPLIT, DRIVE, ODOMETRY, COAST, FIX, GPS, POSE, HEADING, VELOCITY, SIGHTING = range(13)
# The columns of a motion. The odometry's arc may be a reset, with a chance, and then the second arc holds.
KIND, ELAPSED, VIEW, AHEAD, ASIDE, TURN, SPEED, SLIDE, TURN_RATE, RESET, SINCE = range(11)
FADING = RESET
# Those of a reading: where its sensor is mounted, up to three values or NaN, and more by its kind.
MOUNT, VALUE = 1, 4
XX, XY, YY, XT, YT, TT, VAGUENESS = range(7, 14)
"""A fix's covariance, and the variance of the belief before it, which the kernel works out."""
MARK, WORTH, SOURCE, SLOT, BIAS, AMONG = 7, 9, 10, 11, 12, 13
RANGE, BEARING, RSSI = range(VALUE, VALUE + 3)
WIDTH = 15
