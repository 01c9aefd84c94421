"""A client for the peers of `rete-peer`."""

import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from urllib.parse import quote, urlencode

from . import _native, _plain, answers
from ._http import Peers
from .engine import Rules
from .errors import (
    CompileError,
    Error,
    InputError,
    MeshError,
    QueryError,
    RuleError,
    RunEnded,
    WouldLose,
)
from .output import Fact, Item, Printed

DEFAULT_PEER = "http://127.0.0.1:7700"
MAX_REJECTS = 20


@dataclass
class Receipt:
    """What has become of some input."""

    stored: int = 0
    rejected: int = 0
    late: int = 0
    """The stored events that were dated before the clock, and were matched at once."""
    missed: dict[str, int] = field(default_factory=dict)
    """By rule, the late events that it may not have counted rightly."""
    rejects: list[dict[str, Any]] = field(default_factory=list)
    """The first 20 of the rejected and the missed, each with its `record` and its `reason`."""

    def _add(self, answer: Any) -> None:
        self.stored += answer["stored"]
        self.rejected += answer["rejected"]
        self.late += answer["late"]
        for rule, count in answer["missed"].items():
            self.missed[rule] = self.missed.get(rule, 0) + count
        self.rejects = [*self.rejects, *answer["rejects"]][:MAX_REJECTS]

    def _check(self) -> None:
        if self.rejected:
            counts = f"{self.rejected} records were rejected and {self.stored} stored"
            first = self.rejects[0]
            slot = f"`{first['column']}`: " if first.get("column") else ""
            raise InputError(f"{counts}; the first: {slot}{first['reason']}")


@dataclass
class Decision(Receipt):
    """The output that the records of one request have caused. Iterating gives the items."""

    items: list[Item] = field(default_factory=list)
    errors: int = 0
    """How many tests and actions have failed for them."""

    def __iter__(self) -> Iterator[Item]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


def _value(json: Any) -> Any:
    if isinstance(json, list):
        return [_value(it) for it in json]
    return json == "TRUE" if json in ("TRUE", "FALSE") else json


def _item(json: Any) -> Item:
    if "@type" not in json:
        return Printed(json["text"], json["@id"])
    slots = {name: _value(it) for name, it in json.items() if name not in ("@type", "@id")}
    return Fact(json["@type"], slots, json["@id"])


def _checked(answer: tuple[int, Any], wrong: type[Error] = MeshError) -> Any:
    """The JSON of an answer. A request that is `wrong` raises that."""
    status, body = answer
    if status < 300 or status == 422:
        return body
    kind = {400: wrong, 409: WouldLose, 410: RunEnded, 413: wrong}.get(status, MeshError)
    raise kind(body["error"])


def _option(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value.total_seconds():f}s" if isinstance(value, timedelta) else value


def _query(options: Mapping[str, Any]) -> str:
    given = {name.replace("_", "-"): _option(it) for name, it in options.items() if it is not None}
    return f"?{urlencode(given, doseq=True)}"


class Mesh:
    """A connection to a mesh, which threads can share. It goes on through another peer when one
    fails, and each request counts once however often it is sent.

    Args:
        peers: the URLs of some peers. The default is `RETE_PEER`, or else http://127.0.0.1:7700.
        token: the default is `RETE_HTTP_TOKEN`. The user's own peers on this machine need none.
        ca: for peers with https, a PEM file with a private authority or their own certificates.
            The default is `RETE_HTTP_CA`.
        patience: for how many seconds a request is repeated while the mesh cannot serve it.
    """

    def __init__(
        self, *peers: str, token: str | None = None, ca: str | None = None, patience: float = 45
    ) -> None:
        urls = ",".join(peers or [os.environ.get("RETE_PEER") or DEFAULT_PEER]).split(",")
        token = token or os.environ.get("RETE_HTTP_TOKEN", "")
        ca = ca or os.environ.get("RETE_HTTP_CA")
        self._peers = Peers(urls, token.strip() or None, ca, patience)

    def status(self) -> dict[str, Any]:
        """The peers, programs and actors, as `rete status --json` gives them."""
        status: dict[str, Any] = _checked(self._peers.call("GET", "/status"))
        self._peers.learn(status)
        return status

    def program(self, name: str) -> "Program":
        """A program that is deployed."""
        program = Program(self._peers, name)
        program._get("")
        return program

    def deploy(self, name: str, rules: Rules, *, force: bool = False, **options: Any) -> "Program":
        """Deploys rules, or changes those of the running program of that name.

        They bring their `emit`, `lateness` and budget. `options` are the others of `rete deploy`
        that belong to a program, such as `idle="never"` or `shards=4`.

        Raises:
            WouldLose: if the change would lose something, unless `force` allows it.
            CompileError: if the rules cannot be deployed, as when they call Python.
        """
        own = rules._options
        if own["functions"]:
            raise CompileError(
                f"the Python function `{own['functions'][0][0]}` cannot be deployed; "
                "write it as a `deffunction`, or put it in a `defwasm` module"
            )
        brought = {
            "emit": own["emit"],
            "lateness": None if own["lateness"] is None else timedelta(seconds=own["lateness"]),
            "max_firings": own["max_firings"],
            "max_turns": own["max_turns"],
            "max_memory": own["max_memory"] and -(-own["max_memory"] // 2**20),
        }
        program, text = Program(self._peers, name), "\n".join(it for _, it in rules._sources)
        path = program._path + _query(brought | options | {"force": force})
        answer = self._peers.call("PUT", path, text.encode(), secrets.token_hex(16))
        program.summary = _checked(answer, CompileError)
        return program


class Program:
    """A deployed program, from `Mesh.deploy` or `Mesh.program`."""

    def __init__(self, peers: Peers, name: str) -> None:
        self._peers, self._path = peers, f"/programs/{quote(name, safe='')}"
        self.name = name
        self.summary = ""
        """What `Mesh.deploy` has done, and what it has kept."""

    def _get(self, path: str, wrong: type[Error] = MeshError) -> Any:
        return _checked(self._peers.call("GET", self._path + path), wrong)

    def _post(self, query: str, body: bytes, key: str) -> Any:
        path = f"{self._path}/facts{query}"
        return _checked(self._peers.call("POST", path, body, key, again=(202,)), InputError)

    def feed(self, /, *records: Iterable[Any], strict: bool = True, **tables: Any) -> Receipt:
        """Stores tables or records, given as for `Run.feed`, and returns when they have had their
        effects. It checks them against the rules that the program has at its start.

        If it is `strict`, it raises an `InputError` at the end if the mesh has rejected any.
        """
        spec, receipt = json.dumps(self._get("")["spec"]), Receipt()
        for body in _native.Encoder(spec, _plain.inputs(records, tables)):
            receipt._add(self._post("", body, secrets.token_hex(16)))
        if strict:
            receipt._check()
        return receipt

    def decide(
        self, fact: Any, slots: Any = None, /, *, key: str | None = None, strict: bool = True
    ) -> Decision:
        """Stores one fact, given as for `Run.add`, or a list of records, and gives what it caused.

        Args:
            key: with the same key and fact, a call in the next hour gets the same answer and
                counts once. Without one, only this call's own retries do.
            strict: whether to raise an `InputError` for a record that is rejected or came too late
                for a rule, and a `RuleError` if a rule has failed, so that none of these passes
                for "no rule objects".
        """
        template, given = (None, fact) if slots is None else (fact, slots)
        if isinstance(given, str):
            body = given
        else:
            records = map(_plain.record, given if isinstance(given, list) else [given])
            plain = [{str(k): _plain.for_json(it) for k, it in each.items()} for each in records]
            named = {"@type": template} if template else {}
            body = "\n".join(json.dumps(each | named, ensure_ascii=False) for each in plain)
        key = quote(str(key)) if key is not None else secrets.token_hex(16)
        answer = self._post("?wait=true", body.encode(), key)
        decision = Decision(items=[_item(it) for it in answer["items"]], errors=answer["errors"])
        decision._add(answer)
        if strict:
            decision._check()
        if strict and decision.missed:
            raise InputError(f"it is stored, but not judged: {decision.rejects[0]['reason']}")
        if strict and decision.errors:
            raise RuleError(
                f"{decision.errors} tests or actions have failed for this request, which is "
                "stored; `rete status` shows them"
            )
        return decision

    def watch(self, *, after: Item | int | None = None, follow: bool = True) -> Iterator[Item]:
        """The output `after` an item or id, by default from the oldest that is kept.

        Unless it is to `follow`, it ends with the output that there is when it begins.

        Raises:
            MeshError: if some of it is no longer kept.
        """
        at: Any = getattr(after, "id", after)
        end = None if follow else self._get("/output?last=0")["next"]
        while end is None or (at or 0) < end:
            page = self._get(f"/output{_query({'from': at})}")
            if page["missed"]:
                raise MeshError(f"{page['missed']} items after {at} are no longer kept")
            yield from (_item(it) for it in page["items"] if end is None or it["@id"] <= end)
            at = page["next"]

    def query(self, conditions: str, *, limit: int = 100) -> answers.Answer:
        """The first matches in memory of `conditions`, which are the left side of a rule."""
        answer = self._peers.call("POST", f"{self._path}/query?limit={limit}", conditions.encode())
        return answers.answer(_checked(answer, QueryError))

    def why(self, item: Item | int) -> answers.Explanation:
        """The firings and the facts behind an item of output, or its id."""
        return answers.explanation(self._get(f"/why/{getattr(item, 'id', item):d}", QueryError))

    def why_not(self, rule: str) -> answers.Diagnosis:
        """Counts the matches of a rule, condition by condition."""
        return answers.diagnosis(self._get(f"/why-not/{quote(rule, safe='')}", QueryError))

    def undeploy(self, *, force: bool = False) -> None:
        """Stops the program if it is there, and drops its facts and its output.

        Raises:
            WouldLose: if a sink has not delivered all, unless `force` allows it.
        """
        answer = self._peers.call("DELETE", self._path + _query({"force": force}))
        if answer[0] != 404:
            _checked(answer)
