#!/usr/bin/env python3
"""The time of a decision on a quiet stream, beside a flush to disk and an empty request."""

import argparse
import http.client
import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from options import add_binaries, positive
from peers import Mesh, wait_for
from report import Judge, head, row

RULES = """
(deftemplate Payment (declare (time at ms))
  (slot at (type INTEGER)) (slot card (type INTEGER)) (slot cents (type INTEGER)))
(defrule spent
  (aggregate (by ?card) (?sum (sum ?cents)) (window 1h (Payment (card ?card) (cents ?cents))))
  => (println (if (> ?sum 5000) then block else allow)))
"""
# The stream is quiet for so many seconds before each request.
PAUSE = 0.01


class Client:
    """One connection that stays open."""

    def __init__(self, url: str) -> None:
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"))

    def ask(self, method: str, path: str, body: str = "", key: str | None = None) -> bytes:
        headers = {"Idempotency-Key": key} if key else {}
        self.connection.request(method, path, body.encode(), headers)
        response = self.connection.getresponse()
        text = response.read()
        if response.status != 200:
            sys.exit(f"{method} {path}: {response.status} {text.decode()}")
        return text


def timed(count: int, action: Callable[[], object]) -> list[str]:
    """The p50 and the p99, in milliseconds."""
    times = []
    for _ in range(count):
        time.sleep(PAUSE)
        started = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - started))
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    return [f"{cuts[49]:.2f}", f"{cuts[98]:.2f}"]


def flushes(folder: Path, count: int) -> list[str]:
    with (folder / "flushed").open("wb", buffering=0) as file:
        def flush() -> None:
            file.write(bytes(200))
            os.fsync(file.fileno())
        return timed(count, flush)


def decisions(mesh: Mesh, peer: str, count: int, judge: Judge) -> list[str]:
    client, totals = Client(mesh.urls[peer]), Counter[int]()
    client.ask("PUT", f"/programs/{peer}", RULES)
    expected: list[bytes] = []
    answers: list[bytes] = []

    def decide() -> None:
        number = len(answers)
        card, cents = number * 7 % 50, 1 + number * 37 % 900
        totals[card] += cents
        expected.append(b"block" if totals[card] > 5000 else b"allow")
        payment = json.dumps({"at": time.time_ns() // 10**6, "card": card, "cents": cents})
        path = f"/programs/{peer}/facts?template=Payment&wait=true"
        answers.append(client.ask("POST", path, payment, f"payment {number}"))

    figures = timed(count, decide)
    found = [item["text"].encode() for it in answers for item in json.loads(it)["items"]]
    return [*figures, judge.verdict(expected, found)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=positive(int), default=2000, help="requests for each row")
    add_binaries(parser)
    options, judge = parser.parse_args(), Judge()
    head("", "ms", "p50", "p99", "answers")
    with tempfile.TemporaryDirectory() as scratch, Mesh(options.binaries, "off",
                                                        Path(scratch)) as mesh:
        row("one flush to disk", *flushes(Path(scratch), options.count), "")
        mesh.join("a")
        client = Client(mesh.urls["a"])
        row("an empty request", *timed(options.count, lambda: client.ask("GET", "/health")), "")
        row("a decision on one peer", *decisions(mesh, "a", options.count, judge))
        mesh.ask("a", "undeploy", "a")
        mesh.join("bc")
        wait_for("three voters", lambda: all(peer["voter"] for peer in mesh.status()["peers"]))
        for peer in "ab":
            role = "the leader" if mesh.status()["leader"] == peer else "another"
            row(f"on three, through {role}", *decisions(mesh, peer, options.count, judge))
    sys.exit(not judge.all_equal)


if __name__ == "__main__":
    main()
