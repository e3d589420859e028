#!/usr/bin/env python
"""`raysearch sweep` as a Ray job."""

import sys

from raysearch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
