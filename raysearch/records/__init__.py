"""Output folders: what they hold and what made it, locks, MLflow and the report page."""
