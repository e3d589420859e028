"""Detectors and the networks inside them."""
