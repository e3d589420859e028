"""Searches of users' data, from settings to files."""
