"""From users' SFTs to whitened windows, and on to candidates with p-values."""
