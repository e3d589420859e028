"""The search with a trained model, which scores half-overlapping windows of the span that it was trained for."""
