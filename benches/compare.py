#!/usr/bin/env python3
"""Run workloads on rete and its rivals, check that they print the same, and compare costs.

Some also run on the floor, a program in `floor/` that was written for that workload alone.
Exits with 1 if any output differs. Times are measured and shown, never judged.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import chart
import generate
import rivals
from measure import Run, least, measure
from options import add_binaries, add_names, positive
from report import Judge, head, row

FLOORED = ("traffic", "flights", "orders", "heavy", *generate.STREAMS)


@dataclass
class Result:
    """The least costs of each engine that ran the workload."""
    workload: str
    scale: float
    runs: dict[str, Run]
    java_cold: float | None
    verdict: str

    @property
    def label(self) -> str:
        return self.workload if self.scale == 1 else f"{self.workload} x{self.scale:g}"

    def costs(self, cost: str, *engines: str) -> list[str]:
        digits = 0 if cost == "megabytes" else 2
        return [f"{getattr(self.runs[it], cost):.{digits}f}" if it in self.runs else ""
                for it in engines]

    def against(self, rival: str) -> str:
        return f"{self.runs[rival].cpu / self.runs['rete'].cpu:.1f}" if rival in self.runs else ""

    def floor(self) -> list[str]:
        """The CPU time of the floor, which needs one more digit, and rete's as a multiple of it."""
        if "floor" not in self.runs:
            return ["", ""]
        cpu = self.runs["floor"].cpu
        return [f"{cpu:.3f}", f"{self.runs['rete'].cpu / cpu:.1f}" if cpu else ""]


def engines(options: argparse.Namespace, workload: str, folder: Path,
            args: list[str]) -> dict[str, Callable[[], Run]]:
    rete, testnet = options.binaries / "rete", options.binaries / "rete-testnet"
    chosen: dict[str, Callable[[], Run]] = {
        "rete": partial(measure, rete, ["run", *args, "--threads", "1"]),
        "2 threads": partial(measure, rete, ["run", *args, "--threads", "2"]),
    }
    if workload in FLOORED:
        chosen["floor"] = partial(measure, options.binaries / "rete-floor", [workload, str(folder)])
    if not options.without_peers:
        chosen["3 peers"] = partial(measure, testnet, ["-n", "3", "--threads", "1", "run", *args])
    if workload in generate.STREAMS:
        if not options.without_flink:
            chosen["Flink"] = partial(rivals.flink, workload, folder)
    elif not options.without_clips:
        chosen["CLIPS"] = partial(rivals.clips, args)
    if not options.without_drools and workload in rivals.PORTED:
        chosen["Drools"] = partial(rivals.drools, workload, folder)
    return chosen


def compare(options: argparse.Namespace, workload: str, scale: float, judge: Judge) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        args = generate.write(workload, Path(folder), scale, options.seed)
        chosen = engines(options, workload, Path(folder), args)
        rounds = [{name: run() for name, run in chosen.items()} for _ in range(options.repeats)]
    runs = {name: [each[name] for each in rounds] for name in chosen}
    expected = runs.get("CLIPS", runs["rete"])[0].lines
    verdicts = {name: judge.verdict(expected, *(run.lines for run in its))
                for name, its in runs.items()}
    wrong = [f"{name} {verdict}" for name, verdict in verdicts.items() if verdict != "equal"]
    java_runs = runs.get("Drools") or runs.get("Flink", [])
    return Result(workload, scale, {name: least(its) for name, its in runs.items()},
                  min(map(rivals.cold_cpu, java_runs), default=None),
                  ", ".join(wrong) or "equal")


def print_cpu(it: Result, *others: str) -> None:
    row(it.label, len(it.runs["rete"].lines), *it.costs("cpu", "rete", *others),
        "" if it.java_cold is None else f"{it.java_cold:.2f}",
        *map(it.against, others), *it.floor(), it.verdict)


def print_wall(results: list[Result]) -> None:
    head("Wall seconds. The time on peers includes starting them.", "workload", "1 thread",
         "2 threads", "times faster", "3 peers", "CLIPS", "Drools, warm", "Flink, warm")
    for it in results:
        row(it.label, *it.costs("wall", "rete", "2 threads"),
            f"{it.runs['rete'].wall / it.runs['2 threads'].wall:.2f}",
            *it.costs("wall", "3 peers", "CLIPS", "Drools", "Flink"))


def print_memory(results: list[Result]) -> None:
    head("Peak MB: the whole process for rete, what the engine adds to its process for CLIPS, and "
         "the whole JVM, with a heap of 2 GB for Drools and 2 to 3 GB for Flink.",
         "workload", "1 thread", "2 threads", "CLIPS", "Drools", "Flink")
    for it in results:
        row(it.label, *it.costs("megabytes", "rete", "2 threads", "CLIPS", "Drools", "Flink"))


def print_growth(results: list[Result]) -> None:
    head("One thread, against the first scale.", "workload", "times the CPU", "times the memory")
    firsts: dict[str, Run] = {}
    for it in results:
        run = it.runs["rete"]
        if (first := firsts.setdefault(it.workload, run)) is not run:
            row(it.label, f"{run.cpu / first.cpu:.2f}", f"{run.megabytes / first.megabytes:.2f}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    add_names(parser, "workloads", generate.WORKLOADS)
    parser.add_argument("--scale", type=positive(float), nargs="+", default=[1.0],
                        help="multiplies the number of events; several give a row each")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=positive(int), default=1,
                        help="run each engine this often, and take the least costs (1)")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the CPU times")
    for part in ("clips", "drools", "flink", "peers"):
        parser.add_argument(f"--without-{part}", action="store_true", help="leave these runs out")
    add_binaries(parser)
    options = parser.parse_args()
    if not options.without_drools and not (rivals.DROOLS / "built").exists():
        parser.error("Drools is not installed; run benches/setup.sh, or pass --without-drools")
    if not options.without_flink and not (rivals.FLINK / "built").exists():
        parser.error("Flink is not installed; run benches/setup.sh, or pass --without-flink")
    if set(options.workloads) & set(FLOORED) and not (options.binaries / "rete-floor").is_file():
        parser.error(f"no rete-floor in {options.binaries}; build with `--workspace`")
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"no folder {options.chart.parent} for the chart")
    return options


def compare_all(options: argparse.Namespace, workloads: list[str], judge: Judge,
                *others: str) -> list[Result]:
    """Prints a table of CPU times as they come. The last of `others` runs on a JVM."""
    results = []
    if workloads:
        *rest, java = others
        head(f"CPU seconds on one thread, against {' and '.join(others)}.", "workload", "lines",
             "rete", *rest, f"{java}, warm", f"{java}, cold", *(f"{it} ÷ rete" for it in rest),
             f"warm {java} ÷ rete", "floor", "rete ÷ floor", "output")
    for workload in workloads:
        for scale in options.scale:
            results.append(compare(options, workload, scale, judge))
            print_cpu(results[-1], *others)
    return results


def main() -> None:
    options, judge = parse_options(), Judge()
    streams = [it for it in options.workloads if it in generate.STREAMS]
    rules = [it for it in options.workloads if it not in streams]
    results = compare_all(options, rules, judge, "CLIPS", "Drools")
    results += compare_all(options, streams, judge, "Flink")
    print_wall(results)
    print_memory(results)
    if len(options.scale) > 1:
        print_growth(results)
    if options.chart and judge.all_equal:
        seconds = {it.label: {name: run.cpu for name, run in it.runs.items()
                              if name in chart.COLOURS} for it in results}
        options.chart.write_text(chart.draw(seconds), encoding="utf-8")
    sys.exit(not judge.all_equal)


if __name__ == "__main__":
    main()
