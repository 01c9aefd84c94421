#!/usr/bin/env python3
"""Measure how soon output resumes after a kill, and memory and disk over a long run.

Both use three single-threaded peers with data folders and the default time-outs, and the traffic
workload at a steady rate. It exits with 1 if any output differs from that of one process.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import generate
from peers import Mesh, Run, rete

HERE = Path(__file__).resolve().parent
# The sightings of the traffic workload at scale 1.
FACTS = 970_000
# In seconds: how long a run flows before the kill, and after it.
BEFORE, AFTER = 4, 6


def workload(binaries: Path, folder: Path, facts: float) -> tuple[list[str], list[bytes]]:
    args = generate.write("traffic", folder / "input", facts / FACTS, 1)
    return args, sorted(rete(binaries, ["run", *args]).splitlines())


def gap_after_kill(binaries: Path, args: list[str], victim: str) -> tuple[float, list[bytes]]:
    """The client's peer is a follower, and the gate and the output are on the other follower."""
    with tempfile.TemporaryDirectory() as data, Mesh(binaries, "auto", Path(data)) as mesh:
        mesh.join("abc")
        leader = mesh.status()["leader"]
        entry, third = (name for name in "abc" if name != leader)
        place = Path(data) / "place"
        place.write_text(f"gate {third}\noutput {third}\n")
        run = Run(*mesh.spawn("rete", ["run", *args, "--place", str(place),
                                       "--peer", mesh.urls[entry]]))
        time.sleep(BEFORE)
        killed = time.perf_counter()
        peers = {"leader": leader, "client's peer": entry, "gate's peer": third}
        mesh.processes[peers[victim]].kill()
        _, lines = run.finish()
        return run.longest_gap(killed, killed + AFTER / 2), lines


def kills(binaries: Path, folder: Path, rate: int, repeats: int) -> bool:
    args, expected = workload(binaries, folder, rate * (BEFORE + AFTER))
    print("| killed | longest silence, median s | worst s | output |\n| --- | --- | --- | --- |")
    all_equal = True
    for victim in ["leader", "gate's peer", "client's peer"]:
        paced = [*args, "--rate", str(rate)]
        trials = [gap_after_kill(binaries, paced, victim) for _ in range(repeats)]
        gaps, equal = [gap for gap, _ in trials], all(lines == expected for _, lines in trials)
        print(f"| {victim} | {median(gaps):.2f} | {max(gaps):.2f} "
              f"| {'equal' if equal else 'DIFFERS'} |", flush=True)
        all_equal &= equal
    return all_equal


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def folder_mb(folder: Path) -> float:
    total = 0
    for path in folder.iterdir():
        try:
            total += path.stat().st_size
        except FileNotFoundError:
            continue
    return total / 2**20


def soak(binaries: Path, folder: Path, rate: int, minutes: int) -> bool:
    args, expected = workload(binaries, folder, rate * (60 * minutes + AFTER))
    with Mesh(binaries, "auto", folder) as mesh:
        mesh.join("abc")
        run = mesh.run([*args, "--rate", str(rate)])
        print("| minute | most memory of a peer, MB | largest folder, MB |\n| --- | --- | --- |")
        for minute in range(1, minutes + 1):
            memory = disk = 0.0
            while time.perf_counter() < run.started + 60 * minute:
                memory = max(memory, *(resident_mb(it.pid) for it in mesh.processes.values()))
                disk = max(disk, *(folder_mb(folder / name) for name in mesh.processes))
                time.sleep(0.5)
            print(f"| {minute} | {memory:.0f} | {disk:.0f} |", flush=True)
        equal = run.finish()[1] == expected
        print(f"\nThe output {'is equal' if equal else 'DIFFERS'}.")
        return equal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["kills", "soak"])
    parser.add_argument("--binaries", type=Path, default=HERE.parent / "target/release")
    parser.add_argument("--rate", type=int, default=20_000, help="facts a second")
    parser.add_argument("--repeats", type=int, default=3, help="of each kill")
    parser.add_argument("--minutes", type=int, default=10, help="of the soak")
    options = parser.parse_args()
    parts = {"kills": (kills, options.repeats), "soak": (soak, options.minutes)}
    measure, count = parts[options.part]
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not measure(options.binaries, Path(folder), options.rate, count))


if __name__ == "__main__":
    main()
