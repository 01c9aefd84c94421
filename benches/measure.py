"""Runs a command, and gives its output with what it cost."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

# A process starts with the peak memory of its parent, so a small one does the measuring.
MEASURE = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
print(usage.ru_utime + usage.ru_stime, time.perf_counter() - started, kilobytes, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Run:
    """The sorted lines of the output, the costs, and the lines on standard error."""
    lines: list[bytes]
    cpu: float
    wall: float
    megabytes: float
    log: list[str]


def measure(program: Path, args: list[str]) -> Run:
    command = [str(program), *args]
    done = subprocess.run([sys.executable, "-I", "-S", "-c", MEASURE, *command],
                          stdin=subprocess.DEVNULL, capture_output=True, check=False)
    *log, figures = done.stderr.decode().splitlines()
    if done.returncode:
        sys.exit("\n".join([f"{' '.join(command)} failed:", *log]))
    cpu, wall, kilobytes = map(float, figures.split())
    return Run(sorted(done.stdout.splitlines()), cpu, wall, kilobytes / 1024, log)


def least(runs: Sequence[Run]) -> Run:
    """The first run, with the least of each cost."""
    return replace(runs[0], cpu=min(run.cpu for run in runs), wall=min(run.wall for run in runs),
                   megabytes=min(run.megabytes for run in runs))
