"""Measurements of a model: work for each shard, then a reduction."""
