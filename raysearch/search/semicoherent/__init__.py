"""The search of any span of data: cells, a tree of power sums, and a ladder of growing coherence."""
