#!/usr/bin/env python
"""Train an all-sky detector. Takes the options of `raysearch train`."""

import sys

from raysearch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", "--search", "allsky", *sys.argv[1:]]))
