"""What rules put out."""

from dataclasses import dataclass
from typing import Any

from .errors import Error, InputError, RuleError, RunEnded


@dataclass(frozen=True, slots=True)
class Printed:
    """All that one firing has printed, without its last line end."""

    text: str
    id: int

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Fact:
    """A new fact of an emitted template. `fact["name"]` gives a slot.

    The fields of an ordered fact are the slot `values`.
    """

    template: str
    slots: dict[str, Any]
    id: int

    def __getitem__(self, slot: str) -> Any:
        return self.slots[slot]


@dataclass(frozen=True, slots=True)
class Warned:
    """What one firing has printed to `stderr`."""

    text: str


@dataclass(frozen=True, slots=True)
class Failed:
    """`count` failed tests or actions. The first three of each place have a message."""

    message: str | None
    count: int
    cause: BaseException | None


@dataclass(frozen=True, slots=True)
class Rejected:
    """An input fact that has come too late, or whose dynamic default has failed."""

    fact: str
    reason: str
    late: bool


@dataclass(frozen=True, slots=True)
class Stopped:
    """The end of a run: a rule has `halted` it, or a step has passed its budget."""

    reason: str
    halted: bool


Item = Printed | Fact
"""Output with an id, which `why` explains."""

Output = Item | Warned | Failed | Rejected | Stopped
"""Anything that a run gives. The last three come only from one that is not strict, or halts."""

KINDS = {kind.__name__: kind for kind in (Printed, Fact, Warned, Failed, Rejected, Stopped)}


def exception(fault: tuple[str, tuple[Any, ...]], others: int) -> Error:
    """What a strict run raises for `fault`, which came with so many `others`."""
    more = f"\n{others} more errors or rejects came with it; `strict=False` gives each"
    more = more if others else ""
    match KINDS[fault[0]](*fault[1]):
        case Failed(message, _, cause):
            error = RuleError((message or "a rule has failed again, as before").rstrip() + more)
            error.__cause__ = cause
            return error
        case Rejected(fact, reason, late):
            remedy = "; sort the input by time, or give the rules a `lateness`" if late else ""
            return InputError(f"{fact}: {reason}{remedy}{more}")
        case _:
            return RunEnded(fault[1][0] + more)
