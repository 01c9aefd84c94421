"""The arguments that the benchmarks share."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Collection
from pathlib import Path

RELEASE = Path(__file__).resolve().parent.parent / "target" / "release"


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise ArgumentTypeError("must be above 0")
        return value
    return number


def add_names(parser: ArgumentParser, what: str, names: Collection[str]) -> None:
    """Any of `names` may be given, and none means all."""
    def known(name: str) -> str:
        if name not in names:
            raise ArgumentTypeError(f"no {name}; choose from {', '.join(names)}")
        return name
    parser.add_argument(what, nargs="*", type=known, default=list(names),
                        help=f"of {', '.join(names)} (all)")


def add_binaries(parser: ArgumentParser) -> None:
    def folder(text: str) -> Path:
        if not Path(text, "rete").is_file():
            raise ArgumentTypeError(f"no rete in {text}; run `cargo build --release --workspace`")
        return Path(text)
    parser.add_argument("--binaries", type=folder, default=str(RELEASE),
                        help="the folder with rete, rete-peer and rete-testnet (target/release)")
