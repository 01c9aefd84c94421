#!/usr/bin/env python3
"""Run workloads on rete and on CLIPS, check that they print the same lines, and compare costs.

Exits with 1 if any output differs. Times are measured and shown, never judged.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import generate

HERE = Path(__file__).resolve().parent
COLUMNS = ("workload", "lines", "CLIPS CPU s", "rete CPU s", "times faster", "peak MB",
           "wall s, 1 thread", "wall s, 2 threads", "wall s, 3 peers", "output")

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
    lines: list[bytes]
    cpu: float
    wall: float
    megabytes: float


def execute(command: list[str]) -> tuple[list[bytes], list[str]]:
    """The sorted lines of a command's output, and the words of its last line on standard error."""
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr.decode()}")
    return sorted(done.stdout.splitlines()), done.stderr.decode().splitlines()[-1].split()


def measure(program: Path, args: list[str]) -> Run:
    lines, figures = execute([sys.executable, "-I", "-S", "-c", MEASURE, str(program), *args])
    cpu, wall, kilobytes = map(float, figures)
    return Run(lines, cpu, wall, kilobytes / 1024)


def compare(binaries: Path, args: list[str], with_clips: bool) -> tuple[list[str], bool]:
    """The cells of one row after its name, and whether all outputs are equal and not empty."""
    one, two = (measure(binaries / "rete", ["run", *args, "--threads", n]) for n in "12")
    mesh = measure(binaries / "rete-testnet", ["--peers", "3", "--threads", "1", "run", *args])
    expected, clips_cpu, ratio = one.lines, "", ""
    if with_clips:
        expected, (_, seconds) = execute([sys.executable, str(HERE / "clips_run.py"), *args])
        clips_cpu, ratio = f"{float(seconds):.2f}", f"{float(seconds) / one.cpu:.1f}"
    equal = bool(expected) and all(run.lines == expected for run in (one, two, mesh))
    walls = [f"{run.wall:.2f}" for run in (one, two, mesh)]
    costs = [clips_cpu, f"{one.cpu:.2f}", ratio, f"{one.megabytes:.0f}", *walls]
    return [str(len(expected)), *costs, "equal" if equal else "DIFFERS"], equal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(generate.WORKLOADS)} (all)")
    parser.add_argument("--scale", type=float, nargs="+", default=[1.0],
                        help="multiplies the number of events; several give a row each")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without-clips", action="store_true", help="compare rete with itself")
    parser.add_argument("--binaries", type=Path, default=HERE.parent / "target" / "release")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in generate.WORKLOADS]:
        parser.error(f"no workload {unknown[0]}; choose from {', '.join(generate.WORKLOADS)}")

    print("|", " | ".join(COLUMNS), "|\n|" + " --- |" * len(COLUMNS))
    all_equal = True
    for name in options.workloads or generate.WORKLOADS:
        for scale in options.scale:
            with tempfile.TemporaryDirectory() as folder:
                args = generate.write(name, Path(folder), scale, options.seed)
                cells, equal = compare(options.binaries, args, not options.without_clips)
            label = name if scale == 1 else f"{name} x{scale:g}"
            print("|", " | ".join([label, *cells]), "|", flush=True)
            all_equal &= equal
    sys.exit(not all_equal)


if __name__ == "__main__":
    main()
