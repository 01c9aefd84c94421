"""A CLIPS-style rule engine for event streams.

`Rules` compiles a program, and a `Run` matches facts against it in this process. `Mesh` is a
client for the peers of `rete-peer`, on which the same rules give the same output.
"""

from ._native import Table
from .answers import Answer, Condition, Diagnosis, Explanation, Reason
from .engine import Rules, Run
from .errors import (
    CompileError,
    Error,
    InputError,
    MeshError,
    QueryError,
    RuleError,
    RunEnded,
    StateError,
    WouldLose,
)
from .mesh import Decision, Mesh, Program, Receipt
from .output import Fact, Failed, Item, Output, Printed, Rejected, Stopped, Warned

__all__ = [
    "Answer",
    "CompileError",
    "Condition",
    "Decision",
    "Diagnosis",
    "Error",
    "Explanation",
    "Fact",
    "Failed",
    "InputError",
    "Item",
    "Mesh",
    "MeshError",
    "Output",
    "Printed",
    "Program",
    "QueryError",
    "Reason",
    "Receipt",
    "Rejected",
    "RuleError",
    "Rules",
    "Run",
    "RunEnded",
    "StateError",
    "Stopped",
    "Table",
    "Warned",
    "WouldLose",
]
