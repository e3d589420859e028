"""Continuous waves: cases, detector geometry, signals and noise."""
