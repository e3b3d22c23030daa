"""Alarm rules over beliefs."""
