#!/usr/bin/env python3
"""Measure fuzzy models: grids of rules against the `fuzzylite` command, and accidents on a road.

Exits with 1 if any output is wrong. Times are measured and shown, never judged.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Run, measure

HERE = Path(__file__).resolve().parent
ACCIDENTS = HERE.parent / "examples" / "accidents" / "rules.clp"
SECONDS = 1200


def grid(inputs: int, terms: int) -> str:
    """A Mamdani model with a rule for each combination of the inputs' triangles."""
    def variable(heading: str, count: int) -> str:
        return f"{heading}\n  range: 0 {count + 1}\n" + "".join(
            f"  term: t{k} Triangle {k - 1} {k} {k + 1}\n" for k in range(1, count + 1))

    rules = ("  rule: if " + " and ".join(f"v{i} is t{k}" for i, k in enumerate(chosen))
             + f" then w is t{sum(chosen) - inputs + 1}\n"
             for chosen in itertools.product(range(1, terms + 1), repeat=inputs))
    return ("".join(variable(f"InputVariable: v{i}", terms) for i in range(inputs))
            + variable("OutputVariable: w", inputs * (terms - 1) + 1)
            + "  aggregation: Maximum\n  defuzzifier: Centroid 100\n"
            + "RuleBlock: grid\n  conjunction: Minimum\n  implication: Minimum\n"
            + "  activation: General\n" + "".join(rules))


def run_grid(binaries: Path, folder: Path, inputs: int, terms: int, count: int) -> Run:
    """Leaves the model and the input in the folder for FuzzyLite too."""
    rng, names = random.Random(1), [f"v{i}" for i in range(inputs)]
    rows = [[f"{rng.uniform(0.01, terms + 0.99):.4f}" for _ in names] for _ in range(count)]
    (folder / "grid.fll").write_text(grid(inputs, terms))
    (folder / "in.fld").write_text("".join(" ".join(row) + "\n" for row in rows))
    (folder / "in.csv").write_text(",".join(["at", *names]) + "\n" + "".join(
        ",".join([str(at), *row]) + "\n" for at, row in enumerate(rows)))
    (folder / "grid.clp").write_text(
        "(deftemplate In (declare (time at) (expires 1s)) (slot at (type INTEGER))"
        + "".join(f" (slot {name} (type FLOAT))" for name in names)
        + ')\n(deffuzzy grid (model "grid.fll") (from In) (into Out) (broadcast always))')
    return measure(binaries / "rete", ["run", str(folder / "grid.clp"), "--threads", "1",
                                       "--input", f"In={folder / 'in.csv'}", "--emit", "Out"])


def grids(binaries: Path, folder: Path, scale: float) -> bool:
    count = int(200_000 * scale)
    ours = run_grid(binaries, folder, 3, 7, count)
    options = "-if fll -of fld -decimals 9 -dheader false -dinputs false".split()
    files = ["-i", folder / "grid.fll", "-d", folder / "in.fld", "-o", folder / "out.fld"]
    theirs = measure(Path("fuzzylite"), [*map(str, files), *options])
    found = sorted((event["at"], event["w"]) for event in map(json.loads, ours.lines))
    expected = (folder / "out.fld").read_text().split()
    print(f"343 rules: {count / ours.cpu:,.0f} evaluations a second, {theirs.cpu / ours.cpu:.1f}",
          f"times the {count / theirs.cpu:,.0f} of fuzzylite")
    if scale >= 1:
        loading, running = (run_grid(binaries, folder, 6, 8, n) for n in (0, count))
        print(f"262,144 rules: {loading.cpu:.1f} s and {loading.megabytes:.0f} MB to load, then",
              f"{count / (running.cpu - loading.cpu):,.0f} evaluations a second")
    return all(abs(w - float(it)) < 1e-6 for (_, w), it in zip(found, expected, strict=True))


def road(cars: int, seconds: int, path: Path) -> list[bytes]:
    """Writes the reports of cars on a road of six lanes, and gives the lines of its accidents.

    One pair in 25 stops. One in four of those has crashed; the others only look like it.
    """
    rng, reports, planted = random.Random(1), [], []
    length = 10.0 * cars
    for first in range(0, cars, 2):
        lane, place = rng.randrange(6), rng.uniform(0, length)
        start, stay, gap, lanes = rng.uniform(0, seconds - 330), 0.0, rng.uniform(0, length), 0
        if first % 50 == 0:
            # Crashed; stopped briefly; side by side; one behind the other.
            kind = first // 50 % 4
            stay, gap, lanes = [(300, 2, 0), (55, 2, 0), (300, 0, 1), (300, 14, 0)][kind]
            place = length * first / cars
            planted += [f"accident of {first} and {first + 1}".encode()] * (kind == 0)
        for car in (first, first + 1):
            speed, second = rng.uniform(80, 130), car - first
            for at in range(rng.randrange(30), seconds, 30):
                driven = min(at - start, 0) + max(at - start - stay, 0)
                metres = place + second * gap + driven * speed / 3.6 + rng.uniform(-1, 1)
                kmh = (speed if driven else 0) + rng.uniform(0, 3)
                reports.append((at, car, (lane + second * lanes) % 6, metres, kmh))
    path.write_text("at,car,lane,metres,kmh\n" + "".join(
        f"{at},{car},{lane},{x:.1f},{kmh:.1f}\n" for at, car, lane, x, kmh in sorted(reports)))
    return sorted(planted)


def accidents(binaries: Path, folder: Path, scale: float) -> bool:
    cars, path = int(10_000 * scale), folder / "positions.csv"
    planted, args = road(cars, SECONDS, path), [str(ACCIDENTS), "--input", f"Position={path}"]
    run = measure(binaries / "rete", ["run", *args, "--threads", "1"])
    print(f"{cars:,} cars: {len(run.lines)} accidents found of {len(planted)} in {run.wall:.2f} s,",
          f"{SECONDS / run.wall:,.0f} times as fast as real time, in {run.megabytes:.0f} MB",
          flush=True)
    chaos = [f"{binaries}/rete-testnet", "chaos", "--kill", "1", "--faults", "drop=0.01", *args]
    return run.lines == planted and subprocess.run(chaos, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="multiplies inputs and cars")
    parser.add_argument("--binaries", type=Path, default=HERE.parent / "target" / "release")
    parser.add_argument("--write-road", type=Path, help="only write the example's small input")
    options = parser.parse_args()
    if options.write_road:
        sys.stdout.buffer.writelines(line + b"\n" for line in road(250, 420, options.write_road))
        return
    with tempfile.TemporaryDirectory() as folder:
        for part in (grids, accidents):
            if not part(options.binaries, Path(folder), options.scale):
                sys.exit(f"{part.__name__}: the output is wrong")


if __name__ == "__main__":
    main()
