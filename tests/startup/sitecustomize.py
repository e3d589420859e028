"""Python runs this in each process that a test starts. It halves the time that Ray's own actors take to import."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
