#!/usr/bin/env python
"""The burst study as a Ray job: `raysearch burst train`, with the same options."""

import sys

from raysearch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["burst", "train", *sys.argv[1:]]))
