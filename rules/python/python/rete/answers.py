"""The answers to `query`, `why` and `why_not`, which a run and a deployed program share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ._native import read_value


@dataclass(frozen=True)
class Answer:
    """The first matches of a query. Iterating gives the variables of each, without their `?`."""

    rows: list[dict[str, Any]]
    facts: list[list[str]]
    """The facts of each row, as they are written in a program."""
    total: int
    """The number of all matches."""
    notes: list[str]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Reason:
    """A fact or printed text, with the firing that made it and the facts that this matched."""

    fact: str
    origin: str
    """`input`, `rule`, `condition`, `above`, `forgotten` or `too-deep`."""
    rule: str | None
    place: str | None
    time: str | None
    because: list["Reason"]
    conditions: list[str]
    """The `not`, `exists` and `forall` that held too."""

    def __str__(self) -> str:
        head = f"{self.fact.rstrip()}  <- {self.rule or self.origin}"
        parts = [str(part) for part in (*self.because, *self.conditions)]
        return "\n  ".join([head, *(line for part in parts for line in part.splitlines())])


@dataclass(frozen=True)
class Explanation:
    """Why an item was put out. Printing it shows the tree."""

    reason: Reason
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([str(self.reason), *self.notes])


@dataclass(frozen=True)
class Condition:
    """One condition of a rule, with the number of matches of it and those before it."""

    text: str
    place: str
    matches: int | None


@dataclass(frozen=True)
class Diagnosis:
    """How far a rule matches."""

    conditions: list[Condition]
    fails_at: Condition | None
    """The first condition that leaves no match."""
    notes: list[str]

    def __str__(self) -> str:
        counts = (f"{'?' if it.matches is None else it.matches:>8}" for it in self.conditions)
        lines = (f"{count}  {it.text}" for count, it in zip(counts, self.conditions, strict=True))
        return "\n".join([*lines, *self.notes])


def answer(json: Any) -> Answer:
    names = [name.lstrip("$").removeprefix("?") for name in json["columns"]]
    rows = [dict(zip(names, map(read_value, row["values"]), strict=True)) for row in json["rows"]]
    return Answer(rows, [row["facts"] for row in json["rows"]], json["total"], json["notes"])


def _reason(json: Any) -> Reason:
    return Reason(
        fact=json["fact"],
        origin=json["from"],
        rule=json.get("rule"),
        place=json.get("place"),
        time=json.get("time"),
        because=[_reason(it) for it in json.get("because", [])],
        conditions=json.get("conditions", []),
    )


def explanation(json: Any) -> Explanation:
    return Explanation(_reason(json["reason"]), json["notes"])


def diagnosis(json: Any) -> Diagnosis:
    found = [Condition(it["condition"], it["place"], it["matches"]) for it in json["conditions"]]
    fails_at = found[json["fails_at"] - 1] if json["fails_at"] else None
    return Diagnosis(found, fails_at, json["notes"])
