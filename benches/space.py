#!/usr/bin/env python3
"""Measure how the cost of an event grows with the number of zone rules and the size of a fleet.

The zones' output is checked against plain loops; exits with 1 if it differs. Times are measured and
shown, never judged.
"""

import argparse
import math
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import generate
import rivals
from events import Bench
from measure import measure

HERE = Path(__file__).resolve().parent
TRACK = ("(deftemplate Track (declare (time at) (expires 1s)) (slot at (type INTEGER))"
         " (slot id (type INTEGER)) (slot x (type FLOAT)) (slot y (type FLOAT)))\n")
SIDE = 60
# The share of a cell's side that its zone spans, so that any number of zones gives as many matches.
SPAN = 0.3

# For a zone's centre and half its width, its test; and whether it holds a point at an offset.
SHAPES: dict[str, tuple[Callable[[float, float, float], str], Callable[[float, float], bool]]] = {
    "boxes": (lambda x, y, r: f"(and (< {x - r} ?x {x + r}) (< {y - r} ?y {y + r}))",
              lambda u, v: max(abs(u), abs(v)) < 1),
    "circles": (lambda x, y, r: f"(< (distance ?x ?y {x} {y}) {r})",
                lambda u, v: math.hypot(u, v) < 1),
    "polygons": (lambda x, y, r: f'(in-polygon ?y ?x "POLYGON(({x - r} {y}, {x} {y - r}, '
                                 f'{x + r} {y}, {x} {y + r}))")',
                 lambda u, v: abs(u) + abs(v) < 1),
}


def zones(bench: Bench, shape: str, count: int) -> list[str]:
    """One zone in the middle of each cell of a grid, and events all over it."""
    rng, (test, holds) = random.Random(1), SHAPES[shape]
    rows = int(math.sqrt(count / 2))
    cell, columns = SIDE / rows / 2, 2 * rows
    rules = TRACK + "".join(
        f"(defrule zone-{n} (Track (id ?id) (x ?x) (y ?y))\n"
        f"  (test {test((n // rows + 0.5) * cell, (n % rows + 0.5) * cell, cell * SPAN / 2)})\n"
        f'  => (printout t "zone {n} " ?id crlf))\n' for n in range(rows * columns))
    events, expected = [], []
    for i in range(int(2_000_000 * bench.scale)):
        x, y = (round(rng.uniform(0.001, n - 0.001) * cell, 7) + 3e-8 for n in (columns, rows))
        events.append((i // 100, i, f"{x:.8f}", f"{y:.8f}"))
        if holds(*((it / cell % 1 - 0.5) / (SPAN / 2) for it in (x, y))):
            expected.append(f"zone {int(x / cell) * rows + int(y / cell)} {i}")
    loading = bench.run(rules, bench.table("Track", "at,id,x,y", []), []).cpu
    clips = ""
    if shape != "polygons":
        args = [str(bench.folder / "rules.clp"), *bench.table("Track", "at,id,x,y", [])]
        clips = f"{rivals.clips(args).cpu:.3f}"
    running = bench.run(rules, bench.table("Track", "at,id,x,y", events), expected).cpu
    cost = (running - loading) / len(events) * 1e9
    return [shape, str(rows * columns), str(len(expected)), f"{cost:.0f}", f"{loading:.2f}", clips]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="multiplies events and fleets")
    parser.add_argument("--zones", type=int, nargs="+", default=[200, 20_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--binaries", type=Path, default=HERE.parent / "target" / "release")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.binaries, Path(folder), options.scale, options.repeats)
        print("| zones | rules | matches | ns for each event | compiling, s | CLIPS loading, s |")
        print("|" + " --- |" * 6)
        for shape in SHAPES:
            for count in options.zones:
                print("|", " | ".join(zones(bench, shape, count)), "|", flush=True)
        print("\n| craft | lines | CPU s |\n|" + " --- |" * 3)
        for scale in (4 * options.scale, 40 * options.scale):
            args = ["run", *generate.write("fleet", bench.folder, scale, 1), "--threads", "1"]
            runs = [measure(options.binaries / "rete", args) for _ in range(options.repeats)]
            print(f"| {500 * scale:.0f} | {len(runs[0].lines)} | {min(r.cpu for r in runs):.2f} |")
    sys.exit(not bench.equal)


if __name__ == "__main__":
    main()
