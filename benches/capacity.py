#!/usr/bin/env python3
"""Measure what each peer adds: the CPU time of the busiest, and how a hot shard is spread.

It uses real single-threaded peers with data folders on loopback, and needs Linux. Exits with 1 if
any output differs from that of one process. Times are measured and shown, never judged.
"""

import argparse
import random
import re
import string
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import generate
from measure import Run, least, measure
from options import add_binaries, add_names, positive
from peers import Bench, Mesh
from report import head, row

WORKLOADS = ("traffic", "orders", "tumble", "cardtest")
SKEWED = generate.BURN.format(steps=4000) + """
(deftemplate Account (slot key (type INTEGER)))
(deftemplate Use (declare (time at) (expires 1s))
  (slot at (type INTEGER)) (slot key (type INTEGER)) (slot x (type FLOAT)))
(defrule use (Account (key ?key)) (Use (key ?key) (at ?at) (x ?x)) (test (> (burn ?x ?key) 0))
  => (printout t ?key " " ?at crlf))
"""
KEYS, SHARDS, HOT_PART = 2000, 4, 0.9


@dataclass
class Capacity(Bench):
    workloads: list[str]
    scale: float
    peers: list[int]
    repeats: int
    seconds: float

    @contextmanager
    def mesh(self, peers: int, balance: str = "auto") -> Iterator[Mesh]:
        with (tempfile.TemporaryDirectory(dir=self.folder) as data,
              Mesh(self.binaries, balance, Path(data)) as mesh):
            mesh.join(string.ascii_lowercase[:peers])
            yield mesh

    def run(self, peers: int, args: list[str]) -> tuple[Run, list[float]]:
        """A run on fresh peers, and the CPU time that each spends during it."""
        with self.mesh(peers) as mesh:
            before = mesh.cpu_seconds()
            run = mesh.measure(args)
            return run, [cpu - before[name] for name, cpu in mesh.cpu_seconds().items()]


def busiest(bench: Capacity) -> None:
    head(f"CPU time, the least of {bench.repeats} runs. Capacity is that of `rete run --threads 1` "
         "divided by that of the busiest peer.",
         "workload", "one thread, s", "peers", "capacity", "all peers, s", "the client, s",
         "wall s", "output")
    for name in bench.workloads:
        args = generate.write(name, bench.folder / name, bench.scale, bench.seed)
        alone = least([measure(bench.binaries / "rete", ["run", *args, "--threads", "1"])
                       for _ in range(bench.repeats)])
        for peers in bench.peers:
            trials = [bench.run(peers, args) for _ in range(bench.repeats)]
            run, seconds = min(trials, key=lambda trial: max(trial[1]))
            row(name, f"{alone.cpu:.2f}", peers, f"{alone.cpu / max(seconds):.2f}",
                f"{sum(seconds):.2f}", f"{run.cpu:.2f}", f"{min(it.wall for it, _ in trials):.2f}",
                bench.verdict(alone.lines, *(it.lines for it, _ in trials)))


def metric(url: str, name: str) -> dict[str, float]:
    """One of a peer's metrics, by actor."""
    with urllib.request.urlopen(f"{url}/metrics") as answer:
        found = re.findall(rf'{name}\{{.*?actor="([^"]+)".*\}} (\S+)', answer.read().decode())
    return {actor: float(value) for actor, value in found}


def keys_of_first_shard(bench: Capacity, rules: Path) -> list[int]:
    """Adds one key after another to a deployed program, and sees whether that shard grows."""
    keys: list[int] = []
    with bench.mesh(1, "off") as mesh:
        mesh.ask("a", "deploy", str(rules), "--name", "probe", "--shards", str(SHARDS))
        url = mesh.urls["a"]
        for key in range(KEYS):
            urllib.request.urlopen(f"{url}/programs/probe/facts?wait=true",
                                   f"(Account (key {key}))".encode()).close()
            facts = metric(url, "actor_facts")
            if next(count for actor, count in facts.items() if actor.endswith("#0")) > len(keys):
                keys.append(key)
    return keys


def split(bench: Capacity) -> None:
    folder, rng = bench.folder, random.Random(bench.seed)
    (folder / "skewed.clp").write_text(SKEWED)
    hot = keys_of_first_shard(bench, folder / "skewed.clp")
    cold = sorted(set(range(KEYS)) - set(hot))
    (folder / "accounts.csv").write_text("key\n" + "".join(f"{key}\n" for key in range(KEYS)))
    args = [f"{folder}/skewed.clp", "--input", f"Account={folder}/accounts.csv",
            "--input", f"Use={folder}/uses.csv"]

    def write(count: int) -> None:
        keys = (rng.choice(hot if rng.random() < HOT_PART else cold) for _ in range(count))
        rows = (f"{at},{key},{rng.random():.4f}\n" for at, key in enumerate(keys))
        (folder / "uses.csv").write_text("at,key,x\n" + "".join(rows))

    write(20_000)
    took = measure(bench.binaries / "rete", ["run", *args, "--threads", "1"]).cpu
    write(round(20_000 * 3 * bench.seconds / took))
    expected = bench.alone(args)
    head(f"{HOT_PART:.0%} of the events have keys of one of {SHARDS} shards. CPU time is measured "
         f"from {bench.seconds / 2:g} to {bench.seconds:g} s after the start.",
         "peers", "balancer", "splits", "busiest peer ÷ mean", "wall s", "output")
    for peers, policy in [(2, "off"), (2, "auto"), (4, "off"), (4, "auto")]:
        with bench.mesh(peers, policy) as mesh:
            run, readings = mesh.run([*args, "--shards", str(SHARDS)]), []
            for _ in range(2):
                time.sleep(bench.seconds / 2)
                readings.append(list(mesh.cpu_seconds().values()))
            busy = [after - before for before, after in zip(*readings, strict=True)]
            wall, lines = run.finish()
            row(peers, policy, mesh.status()["counters"]["splits"],
                f"{max(busy) * peers / sum(busy):.2f}", f"{wall:.1f}",
                bench.verdict(expected, lines))


PARTS: dict[str, Callable[[Capacity], None]] = {"busiest": busiest, "split": split}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_names(parser, "parts", PARTS)
    parser.add_argument("--scale", type=positive(float), default=3, help="of the workloads (3)")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--peers", type=positive(int), nargs="+", default=[1, 2, 4, 8],
                        help="the sizes of the mesh (1 2 4 8)")
    parser.add_argument("--repeats", type=positive(int), default=3, help="of each run (3)")
    parser.add_argument("--seconds", type=positive(float), default=10,
                        help="when the skewed load has been measured (10)")
    parser.add_argument("--seed", type=int, default=1)
    add_binaries(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Capacity(options.binaries, Path(folder), options.seed, options.workloads,
                         options.scale, options.peers, options.repeats, options.seconds)
        for name in options.parts:
            PARTS[name](bench)
    sys.exit(not bench.all_equal)


if __name__ == "__main__":
    main()
