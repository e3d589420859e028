#!/usr/bin/env python
"""`raysearch burst scan` as a Ray job."""

import sys

from raysearch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["burst", "scan", *sys.argv[1:]]))
