"""CLIPS, Drools and Flink, as benches/setup.sh installs them. Each times itself."""

import sys
from dataclasses import replace
from pathlib import Path

from measure import Run, measure

HERE = Path(__file__).resolve().parent
DROOLS = HERE.parent / "target" / "drools"
FLINK = HERE.parent / "target" / "flink"
# The workloads whose rules have a port in drools/.
PORTED = ("traffic", "flights", "orders", "alerts", "chain", "heavy")
JVM = ["-XX:+UseSerialGC", "-Xms2g", "-Xmn1g",
       "-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UseTransparentHugePages"]


def figures(run: Run) -> dict[str, float]:
    """Those of the last line on standard error, where names and numbers alternate."""
    words = run.log[-1].split()
    return dict(zip(words[::2], map(float, words[1::2]), strict=True))


def clips(args: list[str]) -> Run:
    """The costs are those of the engine, without Python and the merging of the inputs."""
    run = measure(Path(sys.executable), [str(HERE / "clips_run.py"), *args])
    own = figures(run)
    return replace(run, cpu=own["clips-cpu-seconds"], wall=own["wall-seconds"],
                   megabytes=own["megabytes"])


def java(flags: list[str], path: str, workload: str, folder: Path) -> Run:
    """The times are those of a second pass, and the memory is that of the whole JVM."""
    run = measure(Path("java"), [*JVM, *flags, "-cp", path, "bench.Main", workload, str(folder)])
    own = figures(run)
    return replace(run, cpu=own["cpu-seconds"], wall=own["wall-seconds"])


def drools(workload: str, folder: Path) -> Run:
    return java(["-Xmx2g"], f"{DROOLS / 'classes'}:{DROOLS / 'drools.jar'}", workload, folder)


def flink(workload: str, folder: Path) -> Run:
    # Compiler threads must not end, as their time is subtracted.
    flags = ["-Xmx3g", "-XX:-UseDynamicNumberOfCompilerThreads",
             "--add-opens=java.base/java.util=ALL-UNNAMED"]
    return java(flags, f"{FLINK / 'classes'}:{FLINK / 'lib'}/*", workload, folder)


def cold_cpu(java_run: Run) -> float:
    return figures(java_run)["cold-cpu-seconds"]
