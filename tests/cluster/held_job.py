"""The command, with workers that note each shard as they begin it, and stop for good in some, where a fault can strike.

The first argument is the file of notes. The second has the numbers, as JSON, of the notes after which a worker stops.
"""

import json
import os
import sys
import threading
from pathlib import Path

from raysearch import parallel
from raysearch.burst.scan import plan
from raysearch.cli.main import main
from raysearch.records import report

if __name__ == "__main__":
    notes, holds, compute_and_store = Path(sys.argv[1]), json.loads(sys.argv[2]), parallel._compute_and_store

    def noting(*arguments):
        with notes.open("a") as file:
            print(os.getpid(), file=file)
        if len(notes.read_text().split()) in holds:
            threading.Event().wait()
        return compute_and_store(*arguments)

    parallel._compute_and_store = noting
    plan.SHARD_SECONDS = 16  # so that a minute of strain has several
    report.write = lambda folder, *_, **__: folder.write_bytes(report.REPORT_FILE, b"")  # slower than the job
    sys.exit(main(sys.argv[3:]))
