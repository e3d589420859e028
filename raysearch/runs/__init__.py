"""Whole jobs, and the run folder, tracking and report that they share."""
