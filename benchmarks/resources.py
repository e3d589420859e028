"""Run a command and report its time and peak memory, summed over every process that it starts.

python -m benchmarks.resources raysearch skymap runs/first
"""

import contextlib
import sys
import time
from typing import Any, NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float  # by the clock
    cpu_seconds: float
    gigabytes: list[float]  # the peak so far, after each quarter of the run


def measure(command: list[Any], interval: float = 2, **options: Any) -> Usage:
    """Run `command` to its end, looking at its processes every `interval` seconds."""
    started, process = time.monotonic(), psutil.Popen(list(map(str, command)), **options)
    memory, cpu = [], {}
    while process.poll() is None:
        memory.append(0)
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                memory[-1] += member.memory_full_info().pss  # shared pages count once
                cpu[member.pid] = sum(member.cpu_times()[:2])
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(interval)
    if process.returncode:
        sys.exit(f"{command} failed with status {process.returncode}")
    quarters = [max(memory[: 1 + len(memory) * part // 4]) / 1e9 for part in (1, 2, 3, 4)]
    return Usage(time.monotonic() - started, sum(cpu.values()), quarters)


if __name__ == "__main__":
    usage = measure(sys.argv[1:], interval=5)
    print(f"{usage.seconds:.0f} s by the clock, {usage.cpu_seconds:.0f} CPU-seconds")
    print("Peak memory after each quarter of the run, GB: " + ", ".join(f"{peak:.2f}" for peak in usage.gigabytes))
