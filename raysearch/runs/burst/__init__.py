"""The burst study, waveform generation and scans of real strain."""
