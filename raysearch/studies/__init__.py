"""Measurements of a detector: work for each shard, then a reduction."""
