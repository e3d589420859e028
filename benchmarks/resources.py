"""Run a command and report its time and peak memory, summed over every process that it starts.

Usage: python benchmarks/resources.py raysearch skymap runs/first
"""

import contextlib
import subprocess
import sys
import time

import psutil


def main() -> int:
    started, process = time.monotonic(), psutil.Popen(sys.argv[1:])
    memory, cpu = [], {}
    while process.poll() is None:
        memory.append(0)
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                memory[-1] += member.memory_full_info().pss  # shared pages count once
                cpu[member.pid] = sum(member.cpu_times()[:2])
        with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            process.wait(5)
    quarters = [max(memory[: 1 + len(memory) * part // 4]) / 1e9 for part in (1, 2, 3, 4)]
    print(f"{time.monotonic() - started:.0f} s by the clock, {sum(cpu.values()):.0f} CPU-seconds")
    print("Peak memory after each quarter of the run, GB: " + ", ".join(f"{peak:.2f}" for peak in quarters))
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
