#!/usr/bin/env python3
"""Measure what a mesh gains and costs: a second peer, delivery, durability, latency and idleness.

It uses real single-threaded peers on loopback, and needs Linux. Exits with 1 if any output differs
from that of one process. Times are measured and shown, never judged.
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import generate
from measure import Run, least, measure
from options import add_binaries, add_names, positive
from peers import DELIVERIES, Bench, Mesh, wait_for
from report import head, row

QUANTILES = ("p50", "p90", "p99", "max")
# The seconds without input after which the clock of the idle program runs on.
IDLE_AFTER = 5
# Events a second while latency is measured.
RATE = 100_000


@dataclass
class Costs(Bench):
    scale: float
    seconds: float
    repeats: int

    def traffic(self) -> list[str]:
        return generate.write("traffic", self.folder / "traffic", self.scale, self.seed)

    @contextmanager
    def mesh(self, names: str, durable: bool = False) -> Iterator[Mesh]:
        with (tempfile.TemporaryDirectory(dir=self.folder) as data,
              Mesh(self.binaries, "auto", Path(data) if durable else None) as mesh):
            mesh.join(names)
            yield mesh

    def run(self, names: str, args: list[str], durable: bool = False) -> tuple[Run, float]:
        """A run on fresh peers, and the CPU time that they all spend during it."""
        with self.mesh(names, durable) as mesh:
            before = sum(mesh.cpu_seconds().values())
            return mesh.measure(args), sum(mesh.cpu_seconds().values()) - before


def scaling(bench: Costs) -> None:
    args = bench.workload("heavy", bench.seconds)
    expected = bench.alone(args)
    rounds = [[bench.run(names, args)[0] for names in ("a", "ab")] for _ in range(bench.repeats)]
    one, two = map(least, zip(*rounds, strict=True))
    head("A second peer, on heavy. The peers have started before the clock does.",
         "lines", "wall s, 1 peer", "wall s, 2 peers", "times faster", "output")
    row(f"{len(expected):,}", f"{one.wall:.2f}", f"{two.wall:.2f}", f"{one.wall / two.wall:.2f}",
        bench.verdict(expected, *(run.lines for runs in rounds for run in runs)))


def delivery(bench: Costs) -> None:
    args = bench.traffic()
    expected = bench.alone(args)
    rounds = [[bench.run("abc", [*args, "--delivery", mode]) for mode in DELIVERIES]
              for _ in range(bench.repeats)]
    head("Delivery without loss, on traffic and three peers. CPU is that of peers and client.",
         "delivery", "wall s", "CPU s", "output")
    costs = []
    for mode, trials in zip(DELIVERIES, zip(*rounds, strict=True), strict=True):
        costs.append((min(run.wall for run, _ in trials),
                      min(run.cpu + peers for run, peers in trials)))
        row(mode, *(f"{cost:.2f}" for cost in costs[-1]),
            bench.verdict(expected, *(run.lines for run, _ in trials)))
    row("confirmed costs", *(f"{a / b - 1:+.1%}" for a, b in zip(*costs, strict=True)), "")


def durable(bench: Costs) -> None:
    args = bench.traffic()
    alone: list[Run] = []
    trials: dict[bool, list[tuple[Run, float]]] = {False: [], True: []}
    for _ in range(bench.repeats):
        alone.append(measure(bench.binaries / "rete", ["run", *args, "--threads", "1"]))
        for is_durable, its in trials.items():
            its.append(bench.run("abc", args, is_durable))
    base = least(alone)
    head(f"CPU seconds of traffic on three peers. `rete run --threads 1` takes {base.cpu:.2f}.",
         "peers", "in the peers", "in the client", "in all", "times one process", "wall s",
         "output")
    for is_durable, its in trials.items():
        run, peers = min(its, key=lambda trial: trial[0].cpu + trial[1])
        row(storage(is_durable), f"{peers:.2f}", f"{run.cpu:.2f}", f"{run.cpu + peers:.2f}",
            f"{(run.cpu + peers) / base.cpu:.2f}", f"{run.wall:.2f}",
            bench.verdict(base.lines, *(run.lines for run, _ in its)))


def storage(is_durable: bool) -> str:
    return "durable" if is_durable else "in memory"


def stat(run: Run, pattern: str) -> float:
    """A number from the lines of `--stats`."""
    found = re.search(pattern.replace("#", r"([\d.]+)"), "\n".join(run.log))
    if not found:
        sys.exit("\n".join([f"no `{pattern}` in the statistics:", *run.log]))
    return float(found[1])


def latency(bench: Costs) -> None:
    args = bench.traffic()
    expected = bench.alone(args)
    head("Milliseconds from when an event is due to when its output is printed, on traffic and "
         f"three peers, at {RATE:,} events a second. Medians of {bench.repeats} runs.",
         "peers", "facts/s", *QUANTILES, "worst p99", "output")
    for is_durable in (False, True):
        paced = [bench.run("abc", [*args, "--stats", "--rate", str(RATE)], is_durable)[0]
                 for _ in range(bench.repeats)]
        millis = {name: [stat(run, f"{name} # ms") for run in paced] for name in QUANTILES}
        row(storage(is_durable), f"{median(stat(run, '# facts/s') for run in paced):,.0f}",
            *(f"{median(its):.1f}" for its in millis.values()), f"{max(millis['p99']):.1f}",
            bench.verdict(expected, *(run.lines for run in paced)))


def idle(bench: Costs) -> None:
    def shares(state: str) -> None:
        leader, before, started = mesh.status()["leader"], mesh.cpu_seconds(), time.perf_counter()
        time.sleep(bench.seconds)
        share = {name: (cpu - before[name]) / (time.perf_counter() - started)
                 for name, cpu in mesh.cpu_seconds().items()}
        row(state, f"{share.pop(leader):.2%}", f"{max(share.values()):.2%}")

    rules, *inputs = generate.write("traffic", bench.folder / "idle", 0.002, bench.seed)
    lines = len(bench.alone([rules, *inputs]))
    head(f"The share of a core that each of three durable peers uses in {bench.seconds:g} idle s.",
         "program", "the leader", "the busier other")
    with bench.mesh("abc", durable=True) as mesh:
        shares("none")
        mesh.ask("a", "deploy", rules, "--name", "traffic", "--idle", str(IDLE_AFTER))
        shares("deployed")
        mesh.ask("a", "feed", "traffic", *inputs)
        wait_for("the output", lambda: mesh.status()["programs"][0]["output"] >= lines)
        time.sleep(IDLE_AFTER)
        shares("fed, and its clock runs on")


PARTS: dict[str, Callable[[Costs], None]] = {
    "scaling": scaling, "delivery": delivery, "durable": durable, "latency": latency, "idle": idle,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_names(parser, "parts", PARTS)
    parser.add_argument("--scale", type=positive(float), default=2, help="of traffic (2)")
    parser.add_argument("--seconds", type=positive(float), default=10,
                        help="how long heavy takes one peer, and idle peers are watched (10)")
    parser.add_argument("--repeats", type=positive(int), default=3,
                        help="how often each setting is run, alternating with the others (3)")
    parser.add_argument("--seed", type=int, default=1)
    add_binaries(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Costs(options.binaries, Path(folder), options.seed, options.scale, options.seconds,
                      options.repeats)
        for name in options.parts:
            PARTS[name](bench)
    sys.exit(not bench.all_equal)


if __name__ == "__main__":
    main()
