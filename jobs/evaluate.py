#!/usr/bin/env python
"""`raysearch evaluate` as a Ray job."""

import sys

from raysearch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
