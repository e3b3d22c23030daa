"""Turns noisy sensor readings into calibrated beliefs."""
