#!/usr/bin/env python3
"""Measure how soon output resumes after a kill, and memory and disk over a long run.

All use three single-threaded peers with data folders and the default time-outs, and input at a
steady rate. It exits with 1 if any output is wrong.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import balance
import capacity
import generate
from peers import Mesh, Run, rete, wait_for

HERE = Path(__file__).resolve().parent
# The sightings of the traffic workload at scale 1.
FACTS = 970_000
# In seconds: how long a run flows before the kill, and after it.
BEFORE, AFTER = 4, 6
# Roughly what a row of the large table takes, and the seconds in which new input is checkpointed.
BYTES_PER_ITEM, CHECKPOINT_WITHIN = 155, 35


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


def large(binaries: Path, folder: Path, rate: int, megabytes: int) -> bool:
    """Each probe of a large table prints a line. Kills come once a checkpoint has the table."""
    count, probes = megabytes * 2**20 // BYTES_PER_ITEM, rate * (BEFORE + AFTER)
    rules = folder / "lookup.clp"
    rules.write_text(balance.LOOKUP)
    with (folder / "items.csv").open("w") as items:
        items.write("id,label,price\n")
        items.writelines(f"{n},item-{n},{n % 9973}.5\n" for n in range(count))
    ids = [n * 7919 % count for n in range(probes)]
    rows = (f"{at},{key}\n" for at, key in enumerate(ids))
    (folder / "probes.csv").write_text("at,id\n" + "".join(rows))
    expected = sorted(f"item-{n} {n % 9973}.5".encode() for n in ids)
    print("| killed | state, MB | saved, MB | longest silence, s | output |\n|" + " --- |" * 5)
    all_equal = True
    for victim in ("the leader", "another"):
        with tempfile.TemporaryDirectory() as data, Mesh(binaries, "auto", Path(data)) as mesh:
            sizes, gap, lines = gap_with_table(mesh, folder, rate, victim == "the leader")
        print(f"| {victim} | {sizes[0]:.0f} | {sizes[1]:.0f} | {gap:.2f} "
              f"| {'equal' if lines == expected else 'DIFFERS'} |", flush=True)
        all_equal &= lines == expected
    return all_equal


def gap_with_table(mesh: Mesh, folder: Path, rate: int,
                   kills_leader: bool) -> tuple[list[float], float, list[bytes]]:
    mesh.join("abc")
    mesh.ask("a", "deploy", f"{folder}/lookup.clp", "--name", "p", "--lateness", "0")
    mesh.ask("a", "feed", "p", "--input", f"Item={folder}/items.csv")
    saved = [0]

    def is_saved() -> bool:
        time.sleep(CHECKPOINT_WITHIN)
        saved.append(mesh.status()["programs"][0]["checkpoint_bytes"])
        return saved[-1] == saved[-2] > 0
    wait_for("a checkpoint", is_saved)
    state = sum(sum(capacity.metric(url, "actor_memory_bytes").values())
                for url in mesh.urls.values())
    leader = mesh.status()["leader"]
    entry, third = (name for name in "abc" if name != leader)
    at = ["--peer", mesh.urls[entry]]
    watch = Run(*mesh.spawn("rete", ["watch", "p", *at]))
    feed = Run(*mesh.spawn("rete", ["feed", "p", "--input", f"Probe={folder}/probes.csv",
                                    "--rate", str(rate), *at]))
    time.sleep(BEFORE)
    killed = time.perf_counter()
    mesh.processes[leader if kills_leader else third].kill()
    feed.finish()
    lines = sorted(mesh.ask(entry, "watch", "p", "--from", "0", "--no-follow").splitlines())
    return [state / 2**20, saved[-1] / 2**20], watch.longest_gap(killed, killed + AFTER / 2), lines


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
    parser.add_argument("part", choices=["kills", "large", "soak"])
    parser.add_argument("--binaries", type=Path, default=HERE.parent / "target/release")
    parser.add_argument("--rate", type=int, default=20_000, help="facts a second")
    parser.add_argument("--repeats", type=int, default=3, help="of each kill")
    parser.add_argument("--megabytes", type=int, default=1024, help="of the large state")
    parser.add_argument("--minutes", type=int, default=10, help="of the soak")
    options = parser.parse_args()
    parts = {"kills": (kills, options.repeats), "large": (large, options.megabytes),
             "soak": (soak, options.minutes)}
    measure, count = parts[options.part]
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not measure(options.binaries, Path(folder), options.rate, count))


if __name__ == "__main__":
    main()
