"""The raysearch command."""
