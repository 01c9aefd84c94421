#!/usr/bin/env python3
"""Measure the balancer, a joining peer and the pause of a move, on real single-threaded peers.

Prints Markdown tables, and exits with 1 if any output differs. Times are measured and shown, never
judged. Two peers are busy at once, so the figures need two idle cores.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from options import add_binaries, add_names, positive
from peers import Bench, Mesh, Run, wait_for
from report import head, row

# In seconds: how long one peer runs alone, how long after the second is started the measuring
# ends, and the length of the window that closes each of the two.
ALONE, JOINED, WINDOW = 3, 5, 2

LOOKUP = """
(deftemplate Item (slot id (type INTEGER)) (slot label (type STRING)) (slot price (type FLOAT)))
(deftemplate Probe (declare (time at) (expires 1s))
  (slot at (type INTEGER)) (slot id (type INTEGER)))
(defrule lookup (Item (id ?id) (label ?label) (price ?price)) (Probe (id ?id))
  => (printout t ?label " " ?price crlf))
"""
PROBES_PER_SECOND = 1000
# Seconds of undisturbed flow before each move.
REST = 0.3


@dataclass
class Balance(Bench):
    seconds: float
    facts: list[int]
    moves: int


def phases(bench: Balance) -> None:
    # Under `off` the second peer works in about a tenth of the run, and calibration is rough.
    args = [*bench.workload("phases", 1.3 * bench.seconds), "--plan", "rule"]
    expected = bench.alone(args)
    place = bench.folder / "place.txt"
    place.write_text("".join(f"phase-{rule} {'ab'[rule // 10]}\n" for rule in range(20)))
    head(f"Phases: {len(expected):,} events, with rules 0-9 placed on peer a and 10-19 on b.",
         "balancer", "wall s", "time saved", "moves", "output")
    walls = {}
    for policy in ("off", "threshold", "auto"):
        with Mesh(bench.binaries, policy) as mesh:
            mesh.join("ab")
            walls[policy], lines = mesh.run([*args, "--place", str(place)]).finish()
            row(policy, f"{walls[policy]:.1f}", f"{1 - walls[policy] / walls['off']:.1%}",
                mesh.moves(), bench.verdict(expected, lines))
    if walls["off"] < bench.seconds:
        print(f"\n`off` took less than the {bench.seconds:g} s asked for; raise --seconds.")


def steady(bench: Balance) -> None:
    args = bench.workload("heavy", 0.6 * bench.seconds)
    expected = bench.alone(args)
    head("Steady load: heavy on two peers, under `auto`.", "plan", "wall s", "moves", "output")
    for plan in ("auto", "rule"):
        with Mesh(bench.binaries, "auto") as mesh:
            mesh.join("ab")
            wall, lines = mesh.run([*args, "--plan", plan]).finish()
            row(plan, f"{wall:.1f}", mesh.moves(), bench.verdict(expected, lines))


def join(bench: Balance) -> None:
    # The input must outlast the measuring, after which the run is cut short.
    args = bench.workload("heavy", 2 * (ALONE + 2 * JOINED))
    head(f"A second peer joins one that heavy saturates. Lines a second in the {WINDOW} s before "
         f"it is started, and {JOINED - WINDOW} to {JOINED} s after.",
         "plan", "before", "after", "times", "moves")
    for plan in ("auto", "rule"):
        with Mesh(bench.binaries, "auto") as mesh:
            mesh.join("a")
            run = mesh.run([*args, "--plan", plan])
            run.output_after(run.output_after(run.started) + ALONE)
            started = time.perf_counter()
            mesh.join("b")
            after = run.lines_per_second(started + JOINED - WINDOW, started + JOINED)
            before = run.lines_per_second(started - WINDOW, started)
            row(plan, f"{before:,.0f}", f"{after:,.0f}", f"{after / before:.2f}", mesh.moves())


def lookup(folder: Path, facts: int, seconds: int) -> list[str]:
    """The arguments of a run in which one actor holds `facts`, and each probe prints a line."""
    items = (f"{n},item-{n},{n % 9973 / 100}\n" for n in range(facts))
    probes = (f"{n},{n * 7919 % facts}\n" for n in range(seconds * PROBES_PER_SECOND))
    files = {"lookup.clp": LOOKUP, "lookup.txt": "lookup a\n",
             "items.csv": "id,label,price\n" + "".join(items),
             "probes.csv": "at,id\n" + "".join(probes)}
    for name, text in files.items():
        (folder / name).write_text(text)
    return [f"{folder}/lookup.clp", "--plan", "rule", "--place", f"{folder}/lookup.txt",
            "--input", f"Item={folder}/items.csv", "--input", f"Probe={folder}/probes.csv",
            "--rate", str(PROBES_PER_SECOND)]


def timed_move(mesh: Mesh, run: Run, target: str) -> dict[str, float]:
    """Moves the actor, and gives the peer's timing with the gaps that the client saw."""
    known = mesh.status(target)["arrivals"]
    resting = time.perf_counter()
    run.output_after(resting + REST)
    started = time.perf_counter()
    mesh.ask("a", "move", "lookup", target)
    # The old copy is freed after the command has returned, and that may be felt too.
    gap = run.longest_gap(started, time.perf_counter() + REST)
    wait_for("the timing of a move", lambda: mesh.status(target)["arrivals"] != known)
    timing: dict[str, float] = mesh.status(target)["arrivals"][-1]
    work = timing["encode_ms"] + timing["send_ms"] + timing["decode_ms"]
    return timing | {"ratio": timing["pause_ms"] / work, "gap_ms": 1000 * gap,
                     "usual_gap_ms": 1000 * run.longest_gap(resting, started)}


def pause(bench: Balance) -> None:
    head(f"The pause of `rete move`, with {PROBES_PER_SECOND:,} events a second flowing. Medians "
         f"of {bench.moves} moves, in ms. A gap is the longest silence in the client's output.",
         "facts", "MB", "pause", "encode", "send", "decode", "pause ÷ their sum", "worst ratio",
         "gap", "worst gap", "gap without a move")
    for facts in bench.facts:
        with Mesh(bench.binaries, "off") as mesh:
            mesh.join("ab")
            run = mesh.run(lookup(bench.folder, facts, seconds=30 * bench.moves))
            run.output_after(run.started)
            timings = [timed_move(mesh, run, "ba"[move % 2]) for move in range(bench.moves)]
        mid = {key: median(it[key] for it in timings) for key in timings[0]
               if key not in ("actor", "from")}
        row(f"{mid['facts']:,.0f}", f"{mid['bytes'] / 1e6:.2f}",
            *(f"{mid[f'{part}_ms']:.1f}" for part in ("pause", "encode", "send", "decode")),
            f"{mid['ratio']:.2f}", f"{max(it['ratio'] for it in timings):.2f}",
            f"{mid['gap_ms']:.0f}", f"{max(it['gap_ms'] for it in timings):.0f}",
            f"{mid['usual_gap_ms']:.0f}")


PARTS: dict[str, Callable[[Balance], None]] = {
    "phases": phases, "steady": steady, "join": join, "pause": pause,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_names(parser, "parts", PARTS)
    parser.add_argument("--seconds", type=positive(float), default=20,
                        help="the least time that phases takes without a balancer (20)")
    parser.add_argument("--facts", type=positive(int), nargs="+",
                        default=[10**3, 10**4, 10**5, 10**6],
                        help="the sizes of the actor that is moved (1,000 to 1,000,000)")
    parser.add_argument("--moves", type=positive(int), default=5,
                        help="how often each size is moved (5)")
    parser.add_argument("--seed", type=int, default=1)
    add_binaries(parser)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        bench = Balance(options.binaries, Path(folder), options.seed, options.seconds,
                        options.facts, options.moves)
        for name in options.parts:
            PARTS[name](bench)
    sys.exit(not bench.all_equal)


if __name__ == "__main__":
    main()
