"""Real single-threaded peers on loopback, and runs on them whose output is timed."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import generate
import measure
from report import Judge

DELIVERIES = ("confirmed", "best-effort")
# Only a hang takes this long, in seconds.
PATIENCE = 300
# Output that arrives within this many seconds was released by one report.
BURST = 0.002


class Run:
    """A `rete run` in the background."""

    def __init__(self, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        self.process, self.log = process, log
        self.started = time.perf_counter()
        self.chunks: list[tuple[float, bytes]] = []
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self) -> None:
        assert self.process.stdout
        while chunk := os.read(self.process.stdout.fileno(), 1 << 20):
            self.chunks.append((time.perf_counter(), chunk))

    def finish(self) -> tuple[float, list[bytes]]:
        """Waits for the end, and gives the wall time and the sorted lines."""
        self.reader.join()
        wall = time.perf_counter() - self.started
        if self.process.wait():
            sys.exit(f"the run failed:\n{text_of(self.log)}")
        return wall, sorted(b"".join(chunk for _, chunk in self.chunks).splitlines())

    def output_after(self, moment: float) -> float:
        """Waits for output later than `moment`, and gives the time at which it first came."""
        def has_come() -> bool:
            is_open = self.reader.is_alive()
            if self.chunks and self.chunks[-1][0] > moment:
                return True
            if not is_open:
                sys.exit(f"the run ended before it was measured\n{text_of(self.log)}")
            return False
        wait_for("output", has_come)
        return next(at for at, _ in self.chunks if at > moment)

    def lines_per_second(self, start: float, end: float) -> float:
        """Each burst of lines is spread over the time since the one before, in which it was made,
        so that the figure does not depend on where the window cuts."""
        self.output_after(self.output_after(end) + BURST)
        times, totals, total = [self.started], [0], 0
        for at, chunk in list(self.chunks):
            total += chunk.count(b"\n")
            if at - times[-1] < BURST:
                totals[-1] = total
            else:
                times.append(at)
                totals.append(total)

        def made_by(moment: float) -> float:
            after = min(bisect_right(times, moment), len(times) - 1)
            share = (moment - times[after - 1]) / (times[after] - times[after - 1])
            return totals[after - 1] + share * (totals[after] - totals[after - 1])
        return (made_by(end) - made_by(start)) / (end - start)

    def longest_gap(self, start: float, end: float) -> float:
        """The longest silence that overlaps this time, in seconds."""
        self.output_after(end)
        times = [at for at, _ in self.chunks]
        return max(b - a for a, b in pairwise(times) if b > start and a < end)


class Mesh(ExitStack):
    """Peers named a, b and so on. Leaving the `with` block kills them and their clients."""

    def __init__(self, binaries: Path, balance: str, data: Path | None = None) -> None:
        super().__init__()
        self.binaries, self.balance, self.data = binaries, balance, data
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.bootstrap: list[str] = []
        self.urls: dict[str, str] = {}
        self.state = self.enter_context(tempfile.TemporaryDirectory())

    def spawn(self, program: str, args: list[str]) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        log = self.enter_context(tempfile.TemporaryFile())
        process = subprocess.Popen([self.binaries / program, *args], stdin=subprocess.DEVNULL,
                                   stdout=subprocess.PIPE, stderr=log,
                                   env={**os.environ, "XDG_STATE_HOME": self.state})
        self.callback(process.wait)
        self.callback(process.kill)
        return process, log

    def join(self, names: str) -> None:
        """Starts a peer for each letter, and waits until it is a member."""
        for name in names:
            folder = ["--data-dir", str(self.data / name)] if self.data else ["--in-memory"]
            peer, log = self.spawn("rete-peer", [
                "--name", name, "--threads", "1", "--balance", self.balance, *self.bootstrap,
                "--listen", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0", "--no-http-token",
                *folder])
            self.processes[name] = peer
            assert peer.stdout
            ready = dict(word.split("=") for word in peer.stdout.readline().decode().split()[1:])
            if not ready:
                sys.exit(f"peer {name} did not start:\n{text_of(log)}")
            self.bootstrap, self.urls[name] = ["--bootstrap", ready["p2p"]], ready["http"]

    def run(self, args: list[str]) -> Run:
        return Run(*self.spawn("rete", ["run", *args, "--peer", self.urls["a"]]))

    def measure(self, args: list[str]) -> measure.Run:
        """A whole run, with the costs of its client."""
        return measure.measure(self.binaries / "rete", ["run", *args, "--peer", self.urls["a"]])

    def cpu_seconds(self) -> dict[str, float]:
        """Of each peer so far. The number is Linux's name for the CPU clock of a process."""
        return {name: time.clock_gettime(~peer.pid << 3 | 2)
                for name, peer in self.processes.items()}

    def ask(self, peer: str, *args: str) -> bytes:
        return rete(self.binaries, [*args, "--peer", self.urls[peer]])

    def status(self, peer: str = "a") -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self.ask(peer, "status", "--json"))
        return status

    def moves(self) -> int:
        return int(self.status()["counters"]["moves"])


@dataclass
class Bench(Judge):
    """Where a benchmark finds its programs and keeps its files."""
    binaries: Path
    folder: Path
    seed: int

    def workload(self, name: str, seconds: float) -> list[str]:
        """The arguments of a workload that takes one thread about this long."""
        scale = 0.05
        while True:
            args = generate.write(name, self.folder / name, scale, self.seed)
            started = time.perf_counter()
            rete(self.binaries, ["run", *args, "--threads", "1"])
            took = time.perf_counter() - started
            if took > min(0.6, seconds / 4):
                return generate.write(name, self.folder / name, scale * seconds / took, self.seed)
            scale *= 3

    def alone(self, args: list[str]) -> list[bytes]:
        return sorted(rete(self.binaries, ["run", *args]).splitlines())


def rete(binaries: Path, args: list[str]) -> bytes:
    """The output of a `rete` command that must succeed."""
    done = subprocess.run([binaries / "rete", *args], capture_output=True, check=False)
    if done.returncode:
        sys.exit(f"rete {' '.join(args)} failed:\n{done.stderr.decode()}")
    return done.stdout


def text_of(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode(errors="replace")


def wait_for(what: str, has_come: Callable[[], bool]) -> None:
    deadline = time.perf_counter() + PATIENCE
    while not has_come():
        if time.perf_counter() > deadline:
            sys.exit(f"waited {PATIENCE} s in vain for {what}")
        time.sleep(0.02)
