#!/usr/bin/env python3
"""Run networks of several shapes under each plan, on one and two peers, in both delivery modes.

The shapes are those with which PARTE and DPARTE were measured. Exits with 1 if any output differs
from that of one process. Times are measured and shown, never judged.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import generate
from generate import BURN, SAMPLE, Workload, samples
from measure import least, measure
from options import add_binaries, add_names, positive
from peers import DELIVERIES, Mesh
from report import Judge, head, row

PLANS = ("auto", "rule", "node")
LEAVES = 16


def simple(number: int) -> str:
    return f"(> ?x -{number})"


def nested(number: int) -> str:
    """Nine additions, one inside the other."""
    return f"(> {'(+ ?x ' * 9}{number}{')' * 9} 0)"


def chains(test: Callable[[int], str], count: int, length: int, rng: random.Random,
           events: int) -> Workload:
    """Every event passes all the tests of each chain, and one in a hundred is printed."""
    rules = [f"(defrule chain-{chain} (Sample (at ?at) (x ?x))\n"
             + "".join(f"  (test {test(chain * length + i)})\n" for i in range(length))
             + f'  (test (= (mod ?at 100) 0)) => (printout t "chain {chain} " ?at crlf))'
             for chain in range(count)]
    return SAMPLE + "\n".join(rules), samples(rng, [0] * events)


def heavy(count: int, length: int, rng: random.Random, events: int) -> Workload:
    return generate.heavy(rng, events / generate.HEAVY_EVENTS, count, length)


def tree(rng: random.Random, events: int) -> Workload:
    """Each instant has an event for each leaf, and each inner node adds up its two children."""
    def pattern(node: int, x: str) -> str:
        source = f"Sample (kind {node - LEAVES})" if node >= LEAVES else f"Sum{node}"
        return f"({source} (at ?at) (x {x}))"
    rules = [f"(deftemplate Sum{node} (declare (time at) (expires 1s))\n"
             "  (slot at (type INTEGER)) (slot x (type FLOAT)))" for node in range(1, LEAVES)]
    rules += [f"(defrule join-{node} {pattern(2 * node, '?a')} {pattern(2 * node + 1, '?b')}\n"
              f"  => (assert {pattern(node, '(+ ?a ?b)')}))" for node in range(1, LEAVES)]
    rules.append(f'(defrule root {pattern(1, "?x")} => (printout t ?at " " ?x crlf))')
    rows = [(*divmod(i, LEAVES), round(rng.uniform(1, 100), 3)) for i in range(events)]
    return SAMPLE + "\n".join(rules), {"Sample": ("at,kind,x", rows)}


def search(rng: random.Random, events: int) -> Workload:
    """50 expensive rules never match, and a cheap one matches the last event."""
    rules = [f"(defrule miss-{rule} (Sample (at ?at) (x ?x)) (test (< (burn ?x {rule}) 0))\n"
             f'  => (printout t "miss {rule} " ?at crlf))' for rule in range(50)]
    rules.append('(defrule hit (Sample (kind 1) (at ?at)) => (printout t "hit " ?at crlf))')
    kinds = [0] * (events - 1) + [1]
    return SAMPLE + BURN.format(steps=200) + "\n".join(rules), samples(rng, kinds)


def phases(rng: random.Random, events: int) -> Workload:
    return generate.phases(rng, events / generate.PHASES_EVENTS)


# Each with its events at scale 1.
SHAPES: dict[str, tuple[Callable[[random.Random, int], Workload], int]] = {
    "simple-100": (partial(chains, simple, 1, 100), 20_000),
    "simple-500": (partial(chains, simple, 1, 500), 5000),
    "complex-100": (partial(chains, nested, 1, 100), 20_000),
    **{f"heavy-{length}": (partial(heavy, 1, length), 160_000 // length)
       for length in (16, 32, 64, 128)},
    "simple-10x100": (partial(chains, simple, 10, 100), 2000),
    "heavy-10x8": (partial(heavy, 10, 8), 2000),
    "heavy-15x16": (partial(heavy, 15, 16), 1000),
    "tree": (tree, 80_000),
    "search": (search, 1000),
    "phases": (phases, 5000),
}


def cells(meshes: list[Mesh], args: list[str], repeats: int, judge: Judge) -> list[str]:
    alone = measure(meshes[0].binaries / "rete", ["run", *args, "--threads", "1"])
    settings = list(product(PLANS, meshes, DELIVERIES))
    rounds = [[mesh.measure([*args, "--plan", plan, "--delivery", delivery])
               for plan, mesh, delivery in settings] for _ in range(repeats)]
    walls = [f"{least(runs).wall:.2f}" for runs in zip(*rounds, strict=True)]
    return [f"{alone.wall:.2f}", *map(" / ".join, zip(walls[::2], walls[1::2], strict=True)),
            judge.verdict(alone.lines, *(run.lines for runs in rounds for run in runs))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_names(parser, "shapes", SHAPES)
    parser.add_argument("--scale", type=positive(float), default=1, help="multiplies the events")
    parser.add_argument("--repeats", type=positive(int), default=1, help="take the least of N (1)")
    parser.add_argument("--seed", type=int, default=1)
    add_binaries(parser)
    options, judge = parser.parse_args(), Judge()

    head(f"Wall seconds of a run on single-threaded peers, as {' / '.join(DELIVERIES)}.",
         "shape", "events", "one process",
         *(f"{plan}, {peers}" for plan in PLANS for peers in ("1 peer", "2 peers")), "output")
    with (tempfile.TemporaryDirectory() as folder, Mesh(options.binaries, "auto") as one,
          Mesh(options.binaries, "auto") as two):
        one.join("a")
        two.join("ab")
        for name in options.shapes:
            shape, events = SHAPES[name]
            events = max(20, round(events * options.scale))
            args = generate.save(shape(random.Random(options.seed), events), Path(folder))
            row(name, f"{events:,}", *cells([one, two], args, options.repeats, judge))
    sys.exit(not judge.all_equal)


if __name__ == "__main__":
    main()
