"""The compact network: learned matched filters, hard attention on tracks, a coherent head."""
