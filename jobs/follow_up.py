#!/usr/bin/env python
"""`raysearch follow-up` as a Ray job."""

import sys

from raysearch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["follow-up", *sys.argv[1:]]))
