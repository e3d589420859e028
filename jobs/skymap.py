#!/usr/bin/env python
"""`raysearch skymap` as a Ray job."""

import sys

from raysearch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["skymap", *sys.argv[1:]]))
