"""Rules that run in this process."""

import inspect
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from . import _native, _plain, answers
from .errors import CompileError
from .output import KINDS, Item, Output


def _arity(name: str, function: Callable[..., Any]) -> int:
    remedy = "wrap it in a `lambda` that names them"
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError) as error:
        raise CompileError(f"the arguments of `{name}` are not known; {remedy}") from error
    if any(it.kind == it.VAR_POSITIONAL for it in parameters):
        raise CompileError(f"`{name}` takes any number of arguments; {remedy}")
    return sum(it.kind < it.VAR_POSITIONAL and it.default is it.empty for it in parameters)


def _source(number: int, source: str | os.PathLike[str]) -> tuple[str, str]:
    if not isinstance(source, str):
        try:
            return os.fspath(source), Path(source).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise CompileError(f"{source} is not UTF-8; save it as that") from error
    if source.lower().endswith(".clp") and "(" not in source:
        raise CompileError(f"a str is the text of rules; for a file, give `Path({source!r})`")
    return f"<rules {number}>" if number > 1 else "<rules>", source


class Rules:
    """A compiled program, which threads can share, each with runs of its own.

    Args:
        sources: the text of rules, or the `Path` of a file of them.
        emit: the templates whose new facts are output.
        functions: Python functions that the rules call by these names, with the arguments that
            have no default. A result must depend on the arguments alone: rules share their tests,
            so a function may be called more or less often than they suggest.
        lateness: how long events wait for others that are out of order, in seconds of event time.
        until_end: whether `Run.finish` moves the clock on until the last window has closed.
        history: how many bytes of recent input a run keeps for `why`, `query` and new windows.
            The default is 16 MiB.
        max_firings, max_turns, max_memory: the budget of one step, the last in bytes.

    Raises:
        CompileError: with each fault in its source line.
    """

    def __init__(
        self,
        *sources: str | os.PathLike[str],
        emit: str | Iterable[str] = (),
        functions: Mapping[str, Callable[..., Any]] | None = None,
        lateness: float | timedelta | None = None,
        until_end: bool = False,
        history: int | None = None,
        max_firings: int | None = None,
        max_turns: int | None = None,
        max_memory: int | None = None,
    ) -> None:
        self._sources = [_source(number, it) for number, it in enumerate(sources, 1)]
        self._options: dict[str, Any] = {
            "emit": [emit] if isinstance(emit, str) else list(emit),
            "functions": [(name, _arity(name, it), it) for name, it in (functions or {}).items()],
            "lateness": None if lateness is None else _plain.seconds(lateness),
            "until_end": until_end,
            "history": history,
            "max_firings": max_firings,
            "max_turns": max_turns,
            "max_memory": max_memory,
        }
        self._native = _native.Rules(self._sources, self._options)

    @property
    def warnings(self) -> list[str]:
        """What `rete check` warns of."""
        return self._native.warnings()

    def start(self, *, strict: bool = True) -> "Run":
        """Begins a run.

        A strict run raises a `RuleError` for an error in a rule, and an `InputError` for an event
        that is too late. Otherwise those are output, as `Failed` and `Rejected`.
        """
        return Run(self._native.start(strict))

    def restore(self, saved: bytes, *, strict: bool = True) -> "Run":
        """The run that `Run.save` gave these bytes for, changed to these rules if it had others.

        Raises:
            WouldLose: if that change would lose something.
            StateError: if the bytes are damaged.
        """
        return Run(self._native.restore(bytes(saved), strict))


class Run:
    """The facts, the clock and the output of one run of rules, for one thread at a time.

    Facts are matched in batches, without the interpreter's lock. Iterating matches all that has
    been added, and takes the output.
    """

    __slots__ = ("_native",)

    def __init__(self, native: _native.Run) -> None:
        self._native = native

    def add(self, fact: Any, slots: Any = None, /) -> None:
        """Asserts one fact.

        Give a template and a record, as in `add("Payment", {"amount": 5})`; a dataclass or named
        tuple whose class has the template's name; a dict with `"@type"`; or `"(Payment (amount
        5))"`. Keys that are no slots are ignored. One that does not fit changes nothing.
        """
        if slots is not None:
            self._native.add(fact, slots, False)
        elif isinstance(fact, str):
            self._native.add_text(fact, False)
        else:
            self._native.add(None, fact, False)

    def retract(self, fact: Any, slots: Any = None, /) -> None:
        """Retracts the fact that equals this one, or that has its key. It is given as for `add`."""
        if slots is not None:
            self._native.add(fact, slots, True)
        elif isinstance(fact, str):
            self._native.add_text(fact, True)
        else:
            self._native.add(None, fact, True)

    def feed(self, /, *records: Iterable[Any], **tables: Any) -> None:
        """Asserts whole tables, merged by time: `feed(Card=cards, Payment=payments)`.

        Each is anything with the Arrow interface, such as a DataFrame of pandas or Polars or a
        relation of DuckDB, or an iterable of records. Records that name their own template need
        no keyword. At a row that does not fit, it raises an `InputError`; the rows before it count.
        """
        self._native.feed(_plain.inputs(records, tables))

    def advance_to(self, time: float | datetime) -> None:
        """Moves the clock, so that events expire, windows close and timers ring."""
        self._native.advance_to(_plain.seconds(time))

    def finish(self) -> None:
        """Ends the input, and releases what waits for the lateness. The output stays."""
        self._native.finish()

    def __iter__(self) -> Iterator[Output]:
        self._native.catch_up()
        while taken := self._native.take():
            yield KINDS[taken[0]](*taken[1])

    def table(self, template: str) -> _native.Table:
        """Takes the emitted facts of `template` out of the output, as an Arrow table.

        Read it with `pandas.DataFrame.from_arrow`, `polars.DataFrame`, `pyarrow.table` or DuckDB.
        Its column `@id` is for `why`.
        """
        self._native.catch_up()
        return self._native.take_table(template)

    def query(self, conditions: str, *, limit: int = 100) -> answers.Answer:
        """The first matches in memory of `conditions`, which are the left side of a rule."""
        return answers.answer(json.loads(self._native.query(conditions, limit)))

    def why(self, item: Item | int) -> answers.Explanation:
        """The firings and the facts behind an item of output, or its id."""
        return answers.explanation(json.loads(self._native.why(getattr(item, "id", item))))

    def why_not(self, rule: str) -> answers.Diagnosis:
        """Counts the matches of a rule, condition by condition."""
        return answers.diagnosis(json.loads(self._native.why_not(rule)))

    def save(self) -> bytes:
        """The whole state, with the output that has not been taken, for `Rules.restore`."""
        return self._native.save()

    def change_rules(self, rules: Rules, *, force: bool = False) -> str:
        """Goes on under other rules, and says what was kept.

        Raises:
            WouldLose: if facts, windows or timers would go, unless `force` allows it.
        """
        return self._native.change_rules(rules._native, force)
