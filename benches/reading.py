#!/usr/bin/env python3
"""How fast each format is read on one thread, and in how much memory. Needs pyarrow."""

import argparse
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet

from measure import least, measure
from options import add_binaries, positive
from report import Judge, head, row

RULES = """
(deftemplate Request (declare (time at))
  (slot at (type INTEGER)) (slot client (type STRING)) (slot status (type INTEGER))
  (slot bytes (type INTEGER)))
(defrule failed (Request (at ?at) (client ?client) (status 503) (bytes ?bytes))
  => (println ?at " " ?client " " ?bytes))
"""
NESTED = ["--map", "client=source.ip", "--map", "status=http.status", "--map", "bytes=http.length"]
AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
Line = Callable[[int, str, int, int], str]


def small(at: int, client: str, status: int, size: int) -> str:
    record = {"at": at, "source": {"ip": client}, "http": {"status": status, "length": size}}
    return json.dumps(record, separators=(",", ":"))


def like_suricata(at: int, client: str, status: int, size: int) -> str:
    return json.dumps({
        "at": time.strftime("%Y-%m-%dT%H:%M:%S.000000+0000", time.gmtime(at)),
        "flow_id": at * 7919 + size, "event_type": "http", "proto": "TCP",
        "source": {"ip": client, "port": 1024 + size}, "target": {"ip": "10.0.0.5", "port": 80},
        "http": {"hostname": "shop.example", "url": f"/items/{size}?page=2", "agent": AGENT,
                 "content_type": "text/html", "method": "GET", "status": status, "length": size},
        "tags": ["inbound", "web"],
    }, separators=(",", ":"))


def access_log(at: int, client: str, status: int, size: int) -> str:
    when = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(at))
    return f'{client} - - [{when}] "GET /items/{size} HTTP/1.1" {status} {size} "-" "{AGENT}"'


FORMATS: list[tuple[str, str, Line, list[str]]] = [
    ("CSV", "in.csv", lambda *cells: ",".join(map(str, cells)), []),
    ("nested JSON, with four values", "small.jsonl", small, NESTED),
    ("nested JSON, like Suricata's", "large.jsonl", like_suricata, NESTED),
    ("an access log", "access.log", access_log, []),
]


def write(path: Path, line: Line, count: int) -> None:
    rng = random.Random(1)
    with path.open("w") as file:
        file.write("at,client,status,bytes\n" * (path.suffix == ".csv"))
        for number in range(count):
            client = f"192.0.{rng.randrange(256)}.{rng.randrange(256)}"
            status = 503 if number % 500 == 0 else 200
            file.write(line(1_700_000_000 + number // 20, client, status, rng.randrange(50_000)))
            file.write("\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=positive(float), default=1, help="millions of records")
    parser.add_argument("--repeats", type=positive(int), default=3)
    add_binaries(parser)
    options, judge, expected = parser.parse_args(), Judge(), list[bytes]()
    count = int(1_000_000 * options.scale)
    head("", "format", "bytes a record", "MB/s", "ns a record", "peak MB", "with a tenth", "output")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "rules.clp").write_text(RULES)
        for title, name, line, flags in [*FORMATS, ("Parquet", "table.csv", FORMATS[0][2], [])]:
            path, runs = folder / name, []
            for records in (count // 10, count):
                write(path, line, records)
                if title == "Parquet":
                    table = pyarrow.csv.read_csv(path)
                    pyarrow.parquet.write_table(table, path, row_group_size=50_000)
                args = ["run", str(folder / "rules.clp"), "--threads", "1", *flags]
                args += ["--input", f"Request={path}"]
                runs.append(least([measure(options.binaries / "rete", args)
                                   for _ in range(options.repeats)]))
            (tenth, whole), size = runs, path.stat().st_size
            expected = expected or whole.lines
            row(title, size // count, round(size / whole.cpu / 1e6), round(whole.cpu / count * 1e9),
                round(whole.megabytes), round(tenth.megabytes),
                judge.verdict(expected, whole.lines))
            path.unlink()
    sys.exit(not judge.all_equal)


if __name__ == "__main__":
    main()
