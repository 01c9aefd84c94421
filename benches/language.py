#!/usr/bin/env python3
"""Measure address ranges and regular expressions, and check windows by the calendar.

Each output is checked against Python's `ipaddress`, `re` or `zoneinfo`; exits with 1 if any
differs. Times are measured and shown, never judged.
"""

import argparse
import ipaddress
import random
import re
import statistics
import string
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import generate
from events import Bench
from options import add_binaries, positive
from report import head, row

LINE = "(deftemplate Line (declare (time at) (expires 1s)) (slot at) (slot text (type STRING)))\n"
RANGE = "(deftemplate Range (slot cidr (type STRING)) (slot id))\n"
JOIN = """
(defrule listed (Line (at ?at) (text ?ip)) (Range (cidr ?cidr&:(in-cidr ?ip ?cidr)) (id ?id))
  => (printout t ?at " " ?id crlf))"""
# It needs every slot, and nothing passes it.
READ = '(defrule read (Line (at 0.5) (text "")) =>)'

# For two words, a pattern and a text that it is found in.
SHAPES: list[tuple[str, str]] = [
    (r"(?i){0}\.exe.* -{1}", "{0}.EXE /c -{1}"),
    (r"user=({0}|{1})\d+", "user={1}42"),
    (r"/{0}/[a-z]+\.php\?{1}=\d+", "GET /{0}/index.php?{1}=7"),
    (r"\b{0}-[0-9a-f]{{4}}\b", "session {0}-0af3 ended"),
]

ZONE = "America/New_York"
FLIGHT = "(deftemplate Flight (declare (time at)) (slot at) (slot origin) (slot delay))\n"
TOTALS = """
(defrule totals
  (aggregate (by ?origin) (?from (window-start)) (?to (window-end)) (?n (count))
             (?median (median ?delay))
    ({window} (zone "{zone}") (Flight (origin ?origin) (delay ?delay))))
  => (printout t ?origin " " (integer ?from) " " (integer ?to) " " ?n " " ?median " "
                 (format-time ?from "%F %R %Z" "{zone}") crlf))"""


def midnight(day: date, days: int = 0) -> datetime:
    return datetime.combine(day + timedelta(days), time())


def month(day: date, later: int) -> datetime:
    year, number = divmod(day.year * 12 + day.month - 1 + later, 12)
    return datetime(year, number + 1, 1)


def shift(now: datetime, hours: int, length: int) -> list[tuple[datetime, datetime]]:
    start = midnight(now.date(), -1) + timedelta(hours=hours)
    start += (now - start) // timedelta(hours=length) * timedelta(hours=length)
    return [(start, start + timedelta(hours=length))]


# For a local time, the local bounds of its windows.
WINDOWS: dict[str, Callable[[datetime], list[tuple[datetime, datetime]]]] = {
    "tumble 1d": lambda now: shift(now, 0, 24),
    "tumble 1d (offset 6h)": lambda now: shift(now, 6, 24),
    "tumble 8h (offset 5h)": lambda now: shift(now, 5, 8),
    "tumble 1w": lambda now: [(midnight(now.date(), -now.weekday()),
                               midnight(now.date(), 7 - now.weekday()))],
    "tumble 1mo": lambda now: [(month(now, 0), month(now, 1))],
    "hop 3d 1d": lambda now: [(midnight(now.date(), -n), midnight(now.date(), 3 - n))
                              for n in range(3)],
    "hop 3mo 1mo": lambda now: [(month(now, -n), month(now, 3 - n)) for n in range(3)],
}


def compare(bench: Bench, what: str, rules: str, inputs: list[str], expected: list[str]) -> None:
    reading = bench.run(LINE + RANGE + READ, inputs, [])
    run = bench.run(LINE + RANGE + rules, inputs, expected)
    bench.equal &= bool(expected)
    row(what, f"{len(expected):,}", f"{run.cpu:.2f}", f"{reading.cpu:.2f}", f"{run.megabytes:.0f}")


def ranges(bench: Bench) -> None:
    """A fifth of the ranges are IPv6. Every tenth address is taken from a range."""
    rng, count = random.Random(1), int(1_000_000 * bench.scale)

    def address(is_six: bool) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        return (ipaddress.IPv6Address(0x2001 << 112 | rng.getrandbits(112)) if is_six
                else ipaddress.IPv4Address(rng.getrandbits(32)))

    table = [ipaddress.ip_network((address(True), rng.randrange(32, 65)) if n % 5 == 0 else
                                  (address(False), rng.randrange(18, 33)), strict=False)
             for n in range(count // 10)]
    ids = defaultdict(list)
    for number, network in enumerate(table):
        spare = network.max_prefixlen - network.prefixlen
        ids[network.version, spare, int(network[0]) >> spare].append(number)
    sizes = {version: {key[1] for key in ids if key[0] == version} for version in (4, 6)}
    events = [address(n % 5 == 1) if n % 10 else
              (network := rng.choice(table))[rng.randrange(network.num_addresses)]
              for n in range(count)]
    expected = [f"{at} {number}" for at, ip in enumerate(events) for spare in sizes[ip.version]
                for number in ids.get((ip.version, spare, int(ip) >> spare), [])]
    lines = bench.table("Line", "at,text", enumerate(events))
    rows = bench.table("Range", "id,cidr", enumerate(table))
    compare(bench, f"{count:,} addresses, a table of {len(table):,} ranges", JOIN, rows + lines,
            expected)
    some = table[:len(table) // 10]
    rules = "".join(f'(defrule r{n} (Line (at ?at) (text ?ip&:(in-cidr ?ip "{network}")))'
                    f' => (printout t ?at " {n}" crlf))\n' for n, network in enumerate(some))
    compare(bench, f"the same, {len(some):,} rules with a range each", rules, lines,
            [line for line in expected if int(line.split()[1]) < len(some)])


def patterns(bench: Bench) -> None:
    """Every hundredth line is written for a rule, and as many just miss one."""
    rng, count = random.Random(1), int(1_000_000 * bench.scale)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randrange(5, 10)))
             for _ in range(9000)]
    pairs = list(zip(words[:2000], words[2000:4000], strict=True))
    sources = [SHAPES[n % 4][0].format(*pair) for n, pair in enumerate(pairs)]
    # A pattern is found only in a line that has one of its words.
    owners = {word: n for n, pair in enumerate(pairs) for word in pair}
    compiled, lines, expected = [re.compile(source) for source in sources], [], []
    for at in range(count):
        n, common = rng.randrange(2000), rng.choices(words[4000:], k=6)
        text = SHAPES[n % 4][1].format(*(pairs[n] if at % 100 < 2 else common[:2]))
        text = text[:-1].replace("-", " ").replace("4", "_") if at % 100 == 1 else text
        lines.append(f"host{at % 97} {common[2]}[{at % 9973}]: {text} {' '.join(common[3:])}")
        tried = {owners[word] for word in re.findall("[a-z]+", text) if word in owners}
        expected += [f"{at} {n}" for n in tried if compiled[n].search(lines[-1])]
    rules = "".join(f'(defrule r{n} (Line (at ?at) (text ?text&:(regex-match "{source}" ?text)))'
                    f' => (printout t ?at " {n}" crlf))\n' for n, source in enumerate(sources))
    compare(bench, f"{count:,} log lines, 2,000 rules with a regular expression each", rules,
            bench.table("Line", "at,text", enumerate(lines)), expected)


def calendars(bench: Bench) -> None:
    """All flights of the year, whatever the scale, so that the clocks change twice."""
    zone = ZoneInfo(ZONE)
    _, table = generate.real_table("flights.csv", "time_hour,minute,origin,dep_delay", "time_hour")
    flights = sorted((int(str(hour)) + 60 * int(str(minute)), str(origin), str(delay))
                     for hour, minute, origin, delay in table)
    inputs = [*bench.table("Flight", "at,origin,delay", flights), "--until", "end"]
    local = {at: datetime.fromtimestamp(at, zone).replace(tzinfo=None) for at, _, _ in flights}
    head("", f"{len(flights):,} flights in New York time", "windows", "lengths, in hours")
    for window, bounds_of in WINDOWS.items():
        bounds, delays = {at: bounds_of(now) for at, now in local.items()}, defaultdict(list)
        for at, origin, delay in flights:
            for start, end in bounds[at]:
                delays[origin, start, end].append(delay)
        expected, hours = [], set()
        for (origin, start, end), own in delays.items():
            first, last = (int(it.replace(tzinfo=zone).timestamp()) for it in (start, end))
            known = [float(delay) for delay in own if delay]
            expected.append(f"{origin} {first} {last} {len(own)} "
                            f"{statistics.median(known) if known else 'nil'} "
                            f"{start.replace(tzinfo=zone):%Y-%m-%d %H:%M %Z}")
            hours.add((last - first) // 3600)
        bench.run(FLIGHT + TOTALS.format(window=window, zone=ZONE), inputs, expected)
        row(f"`{window}`", len(expected), ", ".join(map(str, sorted(hours))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=positive(float), default=1, help="multiplies the events")
    parser.add_argument("--repeats", type=positive(int), default=3)
    add_binaries(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.binaries, Path(folder), options.scale, options.repeats)
        head("", "workload", "matches", "CPU s", "only reading, s", "peak MB")
        ranges(bench)
        patterns(bench)
        calendars(bench)
    sys.exit(not bench.equal)


if __name__ == "__main__":
    main()
