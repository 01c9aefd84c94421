"""The exceptions of this package."""

import re


class Error(Exception):
    """The base of all of them."""


class _Placed(Error):
    """An error whose message shows a line of the rules."""

    def _place(self) -> re.Match[str] | None:
        return re.search(r"^ *--> (.*):(\d+):\d+$", str(self), re.MULTILINE)

    @property
    def file(self) -> str | None:
        """The file of the first fault."""
        return place[1] if (place := self._place()) else None

    @property
    def line(self) -> int | None:
        """Its line, from 1."""
        return int(place[2]) if (place := self._place()) else None


class CompileError(_Placed):
    """The rules or their options are wrong. The message shows each fault in its source line."""


class RuleError(_Placed):
    """A test or an action has failed. The run goes on.

    If a Python function has raised an exception, that is the `__cause__`.
    """

    @property
    def rule(self) -> str | None:
        """The name of the rule."""
        return name[1] if (name := re.search(r"in rule `(.*?)`", str(self))) else None


class InputError(Error, ValueError):
    """A record does not fit its template, or has come too late to count."""


class QueryError(Error):
    """A question cannot be answered."""


class StateError(Error):
    """A run cannot be restored, or cannot take other rules."""


class WouldLose(StateError):
    """A change would lose facts, windows, timers or output, so it has not been made."""


class RunEnded(Error):
    """The run or the program has finished or stopped, and takes no more input."""


class MeshError(Error):
    """No peer answers or lets this client in, or the mesh does not have what was asked for."""
