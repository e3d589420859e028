"""Networks of the burst study: conditional GANs and detectors."""
