"""A hierarchical matched filter with a learned final statistic."""
