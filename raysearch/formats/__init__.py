"""Files: folders, tables and users' data."""
