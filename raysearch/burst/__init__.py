"""Bursts: waveforms, the GAN and the detection networks of the study, and the scan of strain."""
