"""Sweeps: many training runs that differ along a few axes."""
