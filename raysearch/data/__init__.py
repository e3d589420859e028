"""Users' SFTs and strain, checked and whitened."""
