"""Burst physics: waveform classes, their quality, projection onto detectors, strain conditioning."""
