#!/usr/bin/env python
"""`raysearch search` as a Ray job."""

import sys

from raysearch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["search", *sys.argv[1:]]))
