#!/usr/bin/env python3
"""The Python package: Arrow tables against `rete run`, and dicts against clipspy.

Needs the package `rete`, pyarrow and clipspy.
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import clips
import pyarrow.csv
import rete

import generate
from measure import least, measure
from options import add_binaries, positive
from report import Judge, head, row

# Plain CLIPS, which both engines run as it is.
PAYMENTS = """
(deftemplate Card (slot id (type INTEGER)) (slot home (type STRING)) (slot limit (type INTEGER)))
(deftemplate Payment (slot id (type INTEGER)) (slot card (type INTEGER))
  (slot country (type STRING)) (slot cents (type INTEGER)))
(defrule over-limit
  (Payment (id ?id) (card ?card) (cents ?cents)) (Card (id ?card) (limit ?limit&:(> ?cents ?limit)))
  => (printout t "over " ?id crlf))
(defrule abroad
  (Payment (id ?id) (card ?card) (country ?country) (cents ?cents&:(> ?cents 40000)))
  (Card (id ?card) (home ~?country))
  => (printout t "abroad " ?id crlf))
(defrule done (declare (salience -1)) ?payment <- (Payment) => (retract ?payment))
"""
Facts = list[tuple[str, dict[str, Any]]]


class Collector(clips.Router):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("collector", 40)
        self.parts: list[str] = []

    def query(self, name: str) -> bool:
        return name == "stdout"

    def write(self, name: str, message: str) -> None:
        self.parts.append(message)


def best(repeats: int, run: Callable[[], list[str]]) -> tuple[float, list[bytes]]:
    """The least wall time, and the sorted lines."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        lines = run()
        times.append(time.perf_counter() - started)
    return min(times), sorted(line.encode() for line in lines)


def from_tables(rules: Path, tables: dict[str, Any]) -> list[str]:
    run = rete.Rules(rules).start()
    run.feed(**tables)
    run.finish()
    return [str(it) for it in run]


def from_dicts(facts: Facts, takes_each: bool) -> list[str]:
    run, lines = rete.Rules(PAYMENTS).start(), list[str]()
    for template, slots in facts:
        run.add(template, slots)
        if takes_each:
            lines.extend(map(str, run))
    return [*lines, *map(str, run)]


def on_clipspy(facts: Facts) -> list[str]:
    environment, collector = clips.Environment(), Collector()
    environment.add_router(collector)
    for construct in PAYMENTS.split("\n(def")[1:]:
        environment.build("(def" + construct)
    templates = {name: environment.find_template(name) for name in ("Card", "Payment")}
    for template, slots in facts:
        templates[template].assert_fact(**slots)
        environment.run()
    return "".join(collector.parts).splitlines()


def payments(count: int) -> Facts:
    rng, countries = random.Random(1), ["DE"] * 8 + ["FR", "US"]
    cards: Facts = [("Card", {"id": card, "home": "DE", "limit": rng.randrange(48_000, 90_000)})
                    for card in range(1000)]
    return cards + [("Payment", {"id": number, "card": rng.randrange(1000),
                                 "country": rng.choice(countries), "cents": rng.randrange(50_000)})
                    for number in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=positive(float), default=1, help="multiplies the facts")
    parser.add_argument("--repeats", type=positive(int), default=5)
    add_binaries(parser)
    options, judge = parser.parse_args(), Judge()
    head("", "wall s", "from Arrow", "`rete run --threads 1`", "ratio", "output")

    with tempfile.TemporaryDirectory() as folder:
        args = generate.write("traffic", Path(folder), options.scale, 1)
        tables = {name: pyarrow.csv.read_csv(path)
                  for name, path in (given.split("=", 1) for given in args[2::2])}
        command = least([measure(options.binaries / "rete", ["run", *args, "--threads", "1"])
                         for _ in range(options.repeats)])
        seconds, lines = best(options.repeats, partial(from_tables, Path(args[0]), tables))
        row("traffic", f"{seconds:.2f}", f"{command.wall:.2f}", f"{seconds / command.wall:.2f}",
            judge.verdict(command.lines, lines))

    facts = payments(int(20_000 * options.scale))
    released, expected = best(options.repeats, partial(on_clipspy, facts))
    # clipspy 1.0.6 never frees a fact that it has asserted, which makes each one slower.
    clips.facts.Fact.__del__ = lambda fact: clips._clips.lib.ReleaseFact(fact._fact)
    repaired, _ = best(options.repeats, partial(on_clipspy, facts))
    head("", "dicts, with the output taken", "µs for each", "clipspy ÷ that",
         "clipspy without its leak ÷ that", "output")
    for takes_each, when in [(False, "at the end"), (True, "after each")]:
        seconds, lines = best(options.repeats, partial(from_dicts, facts, takes_each))
        row(when, f"{seconds / len(facts) * 1e6:.1f}", f"{released / seconds:.1f}",
            f"{repaired / seconds:.1f}", judge.verdict(expected, lines))
    sys.exit(not judge.all_equal)


if __name__ == "__main__":
    main()
