#!/usr/bin/env python3
"""Measure windows, aggregates and event patterns, and check each output against plain loops.

Exits with 1 if any output differs. Times are measured and shown, never judged.
"""

import argparse
import random
import sys
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import generate
from measure import Run, measure
from report import head, row

HERE = Path(__file__).resolve().parent
HOUR = 3600
TEMPLATES = "".join(
    f"(deftemplate {name} (declare (time at))"
    + "".join(f" (slot {slot} (type INTEGER))" for slot in slots.split()) + ")\n"
    for name, slots in {"a": "at x y", "b": "at id x", "c": "at id y"}.items())

COUNT_WINDOW = """
(defrule pair
  (on (and (b (id ?id) (x ?x)) (c (id ?id) (y ?y) (at ?at))) (context chronicle))
  => (assert (a (at ?at) (x ?x) (y ?y))))
(defrule totals
  (aggregate (?sum (sum ?x)) (?max (max ?y)) (latest {size} (a (x ?x) (y ?y))))
  (test (= (mod ?sum 1000) 1))
  => (printout t ?sum " " ?max crlf))"""

NEVER_COMPLETE = """
(defrule answered (on (within 1000s (seq (b (id ?id)) (c (id ?id))))) => (printout t ?id crlf))"""

LONG_WINDOW = """
(defrule totals
  (aggregate (by ?id) (?n (count)) (?sum (sum ?x)) (tumble 12h (b (id ?id) (x ?x))))
  => (printout t ?id " " ?n " " ?sum crlf))"""

SEQUENCE = """
(defrule three
  (on (within {seconds}s (seq (b (id ?id) (x 1)) (b (id ?id) (x 2)) (b (id ?id) (x 3)))))
  => (printout t ?id crlf))"""

# Each remembers every key.
BY_KEY = {
    "recent": "(on (seq (b (id ?id) (x ?x)) (c (id ?id))) (context recent))",
    "repeat": "(on (repeat 2 2 (by ?id) (b (id ?id) (x ?x))))",
    "latest": "(latest 1 (by ?id) (b (id ?id) (x ?x))) (test (< ?x 0))",
}
FUZZY = """
(deffuzzy f (model "model.fll") (from b (by id)) (into out) (rule (x high) => (alarm on)))"""
MODEL = """InputVariable: x
term: high Ramp 0 10
OutputVariable: alarm
defuzzifier: WeightedSum
term: on Constant 1"""

GUARDED = """
(deftemplate switch (declare (time at) (key name)) (slot at (type INTEGER)) (slot name) (slot on))
(defrule rising
  {before}
  (on (within 100s (seq (b (id ?id) (x ?x)) (b (id ?id) (x ?y&:(> ?y ?x)))
                        (b (id ?id) (x ?z&:(> ?z ?y)))))
      (interval ?from ?to))
  {after}
  (test (> (- ?z ?x) 980))
  => (printout t ?id " " ?x " " ?y " " ?z crlf))"""


@dataclass
class Bench:
    binaries: Path
    folder: Path
    scale: float
    repeats: int
    equal: bool = True

    def table(self, template: str, header: str, rows: Iterable[Sequence[object]]) -> list[str]:
        path = self.folder / f"{template}.csv"
        with path.open("w") as file:
            file.write(header + "\n")
            file.writelines(",".join(map(str, row)) + "\n" for row in rows)
        return ["--input", f"{template}={path}"]

    def run(self, rules: str, args: list[str], expected: Iterable[str], peers: int = 0) -> Run:
        """The run with the least CPU time."""
        path = self.folder / "rules.clp"
        path.write_text(rules)
        command = ["run", str(path), *args]
        program, command = (("rete-testnet", ["--peers", str(peers), "--threads", "1", *command])
                            if peers else ("rete", [*command, "--threads", "1"]))
        runs = [measure(self.binaries / program, command) for _ in range(self.repeats)]
        lines = sorted(line.encode() for line in expected)
        if any(run.lines != lines for run in runs):
            print(f"DIFFERS from the {len(lines)} expected lines:\n{rules}", file=sys.stderr)
            self.equal = False
        return min(runs, key=lambda run: run.cpu)


def sliding_totals(pairs: list[tuple[int, int]], size: int) -> Iterable[str]:
    total, before = 0, None
    for at, (x, _) in enumerate(pairs):
        total += x - (pairs[at - size][0] if at >= size else 0)
        now = None
        if total % 1000 == 1:
            now = f"{total} {max(y for _, y in pairs[max(0, at - size + 1):at + 1])}"
            if now != before:
                yield now
        before = now


def count_window(bench: Bench) -> None:
    rng, count = random.Random(1), int(1_000_000 * bench.scale)
    pairs = [(rng.randrange(1000), rng.randrange(10**9)) for _ in range(count)]
    inputs = [*bench.table("b", "at,id,x", ((n, n, x) for n, (x, _) in enumerate(pairs))),
              *bench.table("c", "at,id,y", ((n, n, y) for n, (_, y) in enumerate(pairs)))]
    head("", "window", "CPU s", "ns for each event", "times the reading", "peak MB")
    reading = bench.run(TEMPLATES, inputs, [])
    runs = {"only reading": reading} | {
        f"{size:,}": bench.run(TEMPLATES + COUNT_WINDOW.format(size=size), inputs,
                               sliding_totals(pairs, size)) for size in (100, 100_000)}
    for name, run in runs.items():
        row(name, f"{run.cpu:.2f}", f"{run.cpu / (2 * count) * 1e9:.0f}",
            f"{run.cpu / reading.cpu:.1f}", f"{run.megabytes:.0f}")


def memory(bench: Bench) -> None:
    head("", "events that never complete", "CPU s", "peak MB")
    for count in (int(size * bench.scale) for size in (100_000, 1_000_000, 4_000_000)):
        inputs = [*bench.table("b", "at,id", ((n // 10, n) for n in range(count))),
                  *bench.table("c", "at,id", [(count // 10, count - 1)])]
        run = bench.run(TEMPLATES + NEVER_COMPLETE, inputs, [str(count - 1)])
        row(f"{count:,}", f"{run.cpu:.2f}", f"{run.megabytes:.0f}")


def long_window(bench: Bench) -> None:
    head("", "events in a window of 12 hours", "CPU s", "peak MB")
    for each in (max(1, int(size * bench.scale)) for size in (3000, 30_000)):
        count = 1000 * each
        events = ((n * 12 * HOUR // count, n % 1000, n % 1000) for n in range(count))
        run = bench.run(TEMPLATES + LONG_WINDOW,
                        [*bench.table("b", "at,id,x", events), "--until", "end"],
                        (f"{key} {each} {key * each}" for key in range(1000)))
        row(f"{count:,}", f"{run.cpu:.2f}", f"{run.megabytes:.0f}")


def sequence(bench: Bench) -> None:
    """A hundred keys begin a sequence about once a second each. Only some other keys end one."""
    rng, count = random.Random(3), int(2_000_000 * bench.scale)
    events = [(n // 100, 100 + n // 1000, n % 1000 + 1) if n % 1000 < 3
              else (n // 100, rng.randrange(100), rng.randint(1, 2)) for n in range(count)]
    inputs, expected = bench.table("b", "at,id,x", events), [str(k) for _, k, x in events if x == 3]
    head("", "within", "ns for each event", "peak MB")
    for seconds in (10, 1000):
        run = bench.run(TEMPLATES + SEQUENCE.format(seconds=seconds), inputs, expected)
        row(f"{seconds:,} s", f"{run.cpu / count * 1e9:.0f}", f"{run.megabytes:.0f}")


def keys(bench: Bench) -> None:
    count = int(2_000_000 * bench.scale)
    inputs = bench.table("b", "at,id,x", ((n, n, n % 7) for n in range(count)))
    (bench.folder / "model.fll").write_text(MODEL)
    rules = {name: f"(defrule r {it} => (printout t ?id crlf))" for name, it in BY_KEY.items()}
    empty = bench.run(TEMPLATES, inputs, [])
    head("", "operator", "bytes for each key")
    for name, rule in (rules | {"deffuzzy": FUZZY}).items():
        run = bench.run(TEMPLATES + rule, inputs, [])
        row(name, f"{(run.megabytes - empty.megabytes) * 2**20 / count:.0f}")


def rising(events: list[tuple[int, int, int]]) -> Iterable[tuple[int, int, str]]:
    """The start, the end and the line of every match of `GUARDED` without its condition."""
    recent: defaultdict[int, deque[tuple[int, int]]] = defaultdict(deque)
    for at, key, z in events:
        earlier = recent[key]
        while earlier and earlier[0][0] < at - 100:
            earlier.popleft()
        for place, (start, x) in enumerate(earlier):
            if z - x > 980:
                between = list(earlier)[place + 1:]
                yield from ((start, at, f"{key} {x} {y} {z}") for _, y in between if x < y < z)
        earlier.append((at, z))


def switching(bench: Bench) -> None:
    rng, count, period = random.Random(2), int(1_000_000 * bench.scale), 10_000
    events = [(n // 10, rng.randrange(200), rng.randrange(1000)) for n in range(count)]
    stream, matches = bench.table("b", "at,id,x", events), list(rising(events))
    before = GUARDED.format(before="(switch (on yes))", after="")
    after = GUARDED.format(before="", after="(switch (on yes) (at ?at&:(<= ?at ?from)))")
    head("", "the condition holds", "CPU s, checked after `on`", "CPU s, before `on`", "saved")
    for percent in (0, 10, 50, 100):
        span = period * percent // 100
        switches = [(start + delay, "main", state) for start in range(0, count // 10, period)
                 for delay, state in ((0, "yes"), (span, "no")) if 0 < percent < 100]
        first = (0, "main", "yes" if percent else "no")
        inputs = [*bench.table("switch", "at,name,on", switches or [first]), *stream]
        expected = [line for start, end, line in matches if percent == 100
                    or start // period == end // period and end % period < span]
        late, early = (bench.run(TEMPLATES + rules, inputs, expected) for rules in (after, before))
        row(f"{percent}%", f"{late.cpu:.2f}", f"{early.cpu:.2f}", f"{1 - early.cpu / late.cpu:.0%}")


def delays(rows: Sequence[Sequence[object]]) -> Iterable[str]:
    """What `delays.clp` prints."""
    days = defaultdict(list)
    airports: defaultdict[object, deque[tuple[int, int]]] = defaultdict(deque)
    planes: defaultdict[object, list[tuple[int, int]]] = defaultdict(list)
    for cell, tail, origin, text in rows:
        time, delay = int(str(cell)), int(str(text)) if text else None
        days[origin, time - time % (24 * HOUR)].append((tail, delay))
        if delay is None:
            continue
        airports[origin].append((time, delay))
        while airports[origin][0][0] + 3 * HOUR <= time:
            airports[origin].popleft()
        if delay > 120:
            near = [other for _, other in airports[origin]]
            yield f"sliding {origin} {time} {len(near)} {sum(near)} {min(near)}"
        if tail and delay > 30:
            yield from (f"again {tail} {time - then} {late} {delay}" for then, late in planes[tail]
                        if late > 60 and time - then <= 12 * HOUR)
            planes[tail].append((time, delay))
    for (origin, day), all_flights in days.items():
        if known := [delay for _, delay in all_flights if delay is not None]:
            tails = {tail for tail, _ in all_flights if tail}
            yield (f"daily {origin} {day} {len(all_flights)} {len(tails)} "
                   f"{sum(known) / len(known):.6f} {max(known)}")


def flights(bench: Bench) -> None:
    header, rows = generate.real_table("flights.csv", "time_hour,tailnum,origin,dep_delay",
                                       "time_hour", bench.scale)
    args, expected = [*bench.table("Flight", header, rows), "--until", "end"], list(delays(rows))
    rules = (HERE / "delays.clp").read_text()
    alone, mesh = (bench.run(rules, args, expected, peers) for peers in (0, 3))
    head("", "flights", "lines", "CPU s", "peak MB", "wall s, 3 peers")
    row(f"{len(rows):,}", len(expected), f"{alone.cpu:.2f}", f"{alone.megabytes:.0f}",
        f"{mesh.wall:.2f}")


PARTS: dict[str, Callable[[Bench], None]] = {
    "window": count_window, "memory": memory, "long": long_window, "sequence": sequence,
    "keys": keys, "switching": switching, "flights": flights}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (all)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of events")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--binaries", type=Path, default=HERE.parent / "target" / "release")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"no part {unknown[0]}; choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.binaries, Path(folder), options.scale, options.repeats)
        for name in options.parts or PARTS:
            PARTS[name](bench)
    sys.exit(not bench.equal)


if __name__ == "__main__":
    main()
