#!/usr/bin/env python3
"""Run rules on CLIPS 6.4.2 with the arguments of `rete run`: an oracle and a speed baseline.

    clips_run.py RULES.clp [--input TEMPLATE=FILE.csv]...

Needs `pip install clipspy==1.0.6` and a C compiler. It knows the CLIPS core plus
`(declare (time SLOT) (expires DURATION))`, the two distance functions, and clean CSV files
with numeric times.
The last line on standard error is the CPU and wall time of loading and running the rules, and
how far that raises the peak memory. The inputs are merged before, by another process.
"""

import argparse
import csv
import ctypes
import math
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from clips import _clips

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}
KINDS = {"INTEGER": b"I", "FLOAT": b"F", "SYMBOL": b"Y", "STRING": b"S"}
STRATEGIES = ["depth", "breadth"]
DECLARE = re.compile(r"\(declare \(time (\S+?)\)(?: \(expires ([\d.]+)([a-z]*)\))?\)")
TYPED_SLOT = re.compile(r"\(slot (\S+) \(type (\w+)\)")
SPACE = """
(deffunction distance (?x1 ?y1 ?x2 ?y2) (sqrt (+ (** (- ?x2 ?x1) 2) (** (- ?y2 ?y1) 2))))
(deffunction geo-distance (?lat1 ?lon1 ?lat2 ?lon2)
  (* 2 6371008.8 (asin (sqrt (+ (** (sin (deg-rad (/ (- ?lat2 ?lat1) 2))) 2)
                                (* (cos (deg-rad ?lat1)) (cos (deg-rad ?lat2))
                                   (** (sin (deg-rad (/ (- ?lon2 ?lon1) 2))) 2)))))))
"""


@dataclass
class Template:
    time_slot: str | None
    lifetime: float
    types: dict[str, str]
    columns: list[str] = field(default_factory=list)


def read_templates(source: str) -> dict[str, Template]:
    templates = {}
    for construct in re.split(r"(?=\(def)", source):
        if name := re.match(r"\(deftemplate\s+([^\s()]+)", construct):
            declared = DECLARE.search(construct)
            slot, amount, unit = declared.groups() if declared else (None, None, None)
            lifetime = float(amount) * SECONDS[unit or ""] if amount else math.inf
            templates[name[1]] = Template(slot, lifetime, dict(TYPED_SLOT.findall(construct)))
    return templates


def plain_clips(source: str) -> str:
    """Drop the event declarations, and the slot types of templates so that nil fits anywhere."""
    return SPACE + TYPED_SLOT.sub(r"(slot \1", DECLARE.sub("", source))


def write_feed(path: Path, templates: dict[str, Template],
               inputs: list[str]) -> dict[str, Template]:
    """Facts first, in the order given; then events by time, ties in the order given.

    Gives the templates with their columns."""
    rows = []
    for name, file in (given.split("=", 1) for given in inputs):
        template, number = templates[name], list(templates).index(name)
        with open(file, newline="", encoding="utf-8") as lines:
            reader = csv.DictReader(lines)
            template.columns = [c for c in reader.fieldnames or [] if c in template.types]
            for row in reader:
                at = float(row[template.time_slot]) if template.time_slot else -math.inf
                rows.append((at, "\t".join([str(number), *(row[c] for c in template.columns)])))
    rows.sort(key=lambda row: row[0])
    path.write_text("".join(f"{line}\n" for _, line in rows), encoding="utf-8")
    return templates


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def load_driver(folder: Path) -> ctypes.CDLL:
    library, source = folder / "clips_feed.so", Path(__file__).with_name("clips_feed.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    ctypes.CDLL(_clips.__file__, ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(library))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rules", type=Path)
    parser.add_argument("--input", action="append", default=[], metavar="TEMPLATE=FILE")
    parser.add_argument("--strategy", choices=STRATEGIES, default="depth")
    args = parser.parse_args()

    source = args.rules.read_text(encoding="utf-8")
    templates = read_templates(source) if args.input else {}
    with tempfile.TemporaryDirectory() as scratch:
        rules, feed = Path(scratch, "rules.clp"), Path(scratch, "feed.tsv")
        rules.write_text(plain_clips(source) if args.input else source, encoding="utf-8")
        with ProcessPoolExecutor(1) as merger:
            templates = merger.submit(write_feed, feed, templates, args.input).result()
        driver = load_driver(Path(scratch))

        cpu, wall, megabytes = time.process_time(), time.perf_counter(), peak_megabytes()
        if driver.load_rules(bytes(rules), STRATEGIES.index(args.strategy)):
            sys.exit(f"CLIPS could not load {args.rules}")
        for name, template in templates.items():
            time_slot = template.time_slot and template.time_slot.encode()
            driver.add_template(name.encode(), time_slot, ctypes.c_double(template.lifetime))
            for column in template.columns:
                driver.add_column(column.encode(), ctypes.c_char(KINDS[template.types[column]]))
        driver.run_feed(bytes(feed))
        print(f"clips-cpu-seconds {time.process_time() - cpu:.3f}",
              f"wall-seconds {time.perf_counter() - wall:.3f}",
              f"megabytes {peak_megabytes() - megabytes:.1f}", file=sys.stderr)


if __name__ == "__main__":
    main()
