#!/usr/bin/env python
"""Train a directed detector. Takes the options of `raysearch train`."""

import sys

from raysearch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", "--search", "directed", *sys.argv[1:]]))
