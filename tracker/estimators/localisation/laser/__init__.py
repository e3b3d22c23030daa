"""Laser scans, laid over an occupancy grid."""
