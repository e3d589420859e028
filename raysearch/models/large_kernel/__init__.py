"""The large-kernel network of Joshi & Prix 2024, as published and in a form that learns in minutes."""
