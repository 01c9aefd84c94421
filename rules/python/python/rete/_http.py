"""Requests to a mesh, through one peer after another. Each must be harmless to repeat."""

import http.client
import ipaddress
import json
import os
import ssl
import threading
import time
import weakref
from typing import Any
from urllib.parse import urlsplit

from ._token import own_peer
from .errors import MeshError

# A host, a port, and whether it speaks TLS.
Address = tuple[str, int, bool]

CONNECT_SECONDS = 5.0
# Longer than a peer takes to answer that it cannot serve a request.
ANSWER_SECONDS = 50.0
# How long a request is repeated while no peer even listens.
ABSENCE_SECONDS = 10.0
PAUSE_SECONDS = 0.05
MAX_PEERS = 256


def address(url: str) -> Address:
    parts = urlsplit(url.strip() if "//" in url else f"//{url.strip()}")
    try:
        if parts.scheme in ("", "http") and parts.hostname and parts.port:
            return parts.hostname, parts.port, False
        if parts.scheme == "https" and parts.hostname:
            return parts.hostname, parts.port or 443, True
    except ValueError:
        pass
    raise MeshError(f"expected a URL like http://127.0.0.1:7700, not {url!r}")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _machine(peer: Any) -> str | None:
    host: str = peer["p2p"].split("/")[2]
    return None if _is_loopback(host) else host


def _trust(ca: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        if ca:
            context.load_verify_locations(ca)
    except OSError as error:
        raise MeshError(f"cannot read the certificates in {ca}: {error}") from None
    return context


class _Link:
    """One thread's connection to one peer."""

    def __init__(self, peer: Address, token: str | None, tls: ssl.SSLContext | None) -> None:
        host, token = (peer[0], token) if token else own_peer(*peer[:2]) or (peer[0], None)
        self.peer, self.process = peer, os.getpid()
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.connection = (
            http.client.HTTPSConnection(*peer[:2], timeout=CONNECT_SECONDS, context=tls)
            if peer[2]
            else http.client.HTTPConnection(host, peer[1], timeout=CONNECT_SECONDS)
        )
        # A new connection may reach someone else, so it needs a new look for the token.
        self.connection.auto_open = 0
        self.connection.connect()
        weakref.finalize(self, self.connection.close)


class Peers:
    """The peers of one mesh. The first is in use."""

    def __init__(self, urls: list[str], token: str | None, ca: str | None, patience: float) -> None:
        self._peers, self._token, self._patience = [address(it) for it in urls], token, patience
        self._local, self._lock = threading.local(), threading.Lock()
        self._mesh: dict[str, str] = {}
        self._tls = _trust(ca) if any(it[2] for it in self._peers) else None
        if token and not (token.isascii() and token.isprintable()):
            raise MeshError("a token has only ASCII characters, on one line")
        causes = []
        for peer in self._peers:
            try:
                status, body = self._send(peer, "GET", "/status", b"", {}, CONNECT_SECONDS)
                if status == 200:
                    self._peers = [peer, *(it for it in self._peers if it != peer)]
                    self.learn(body)
                    return
                causes.append(f"{peer[0]}:{peer[1]}: {body['error']}")
            except (OSError, http.client.HTTPException, LookupError, TypeError) as error:
                causes.append(f"{peer[0]}:{peer[1]}: {error}")
        remedy = "Start one with `rete-peer`, and give the URL in its ready line."
        raise MeshError("\n  ".join(["no peer lets this client in:", *causes]) + f"\n{remedy}")

    def learn(self, status: Any) -> None:
        """Takes the peers in `status`, less those on the loopback of other machines."""
        self._mesh = {"rete-mesh": status["mesh"]}
        machines = [_machine(it) for it in status["peers"] if it["name"] == status["peer"]]
        with self._lock:
            is_near = all(_is_loopback(it[0]) for it in self._peers)
            for peer in status["peers"]:
                found = address(peer["http"])
                is_usable = not _is_loopback(found[0]) or (is_near and _machine(peer) in machines)
                # With TLS, the token is never sent without it.
                if is_usable and found[2] == bool(self._tls) and found not in self._peers:
                    self._peers = [self._peers[0], found, *self._peers[1 : MAX_PEERS - 1]]

    def _send(
        self, peer: Address, method: str, path: str, body: bytes, more: dict[str, str], wait: float
    ) -> tuple[int, Any]:
        # It is put back only after a whole answer, so that none is left half read.
        link: _Link | None = vars(self._local).pop("link", None)
        is_old = link is not None and (link.peer, link.process) == (peer, os.getpid())
        link = link if link and is_old else _Link(peer, self._token, self._tls)
        try:
            link.connection.sock.settimeout(wait)
            link.connection.request(method, path, body, link.headers | self._mesh | more)
            response = link.connection.getresponse()
            text = response.read()
        except (ConnectionError, ssl.SSLEOFError):
            # A peer closes a connection that has been idle.
            if is_old:
                return self._send(peer, method, path, body, more, wait)
            raise
        if not response.will_close:
            self._local.link = link
        try:
            return response.status, json.loads(text or "null")
        except ValueError:
            raise http.client.HTTPException("it is not a rete peer") from None

    def call(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        key: str | None = None,
        again: tuple[int, ...] = (),
    ) -> tuple[int, Any]:
        """The status and the JSON of the first answer that is final. `again` are not."""
        started = listened = time.monotonic()
        headers = {} if key is None else {"Idempotency-Key": key}
        for tries in range(2**62):
            peer = self._peers[0]
            # A peer that has gone silent is soon left. Later tries allow for a busy mesh.
            wait = min(CONNECT_SECONDS * (tries + 1), ANSWER_SECONDS)
            wait = ANSWER_SECONDS if len(self._peers) == 1 else wait
            try:
                status, answer = self._send(peer, method, path, body, headers, wait)
                is_read_only = status == 403 and "can only read" in answer.get("error", "")
                if is_read_only or status not in (401, 403, 408, 503, *again):
                    return status, answer
                cause = answer.get("error", "the program has not got to the records")
                listened = listened if status in (401, 403) else time.monotonic()
            except TimeoutError:
                cause, listened = "it does not answer", time.monotonic()
            except (OSError, http.client.HTTPException) as error:
                cause = str(error)
            with self._lock:
                if self._peers[0] == peer:
                    self._peers = [*self._peers[1:], peer]
            now = time.monotonic()
            if now - started > self._patience or now - listened > ABSENCE_SECONDS:
                break
            time.sleep(PAUSE_SECONDS)
        doubt = f"\nIt may have been stored; repeat it with `key={key!r}`." if key else ""
        raise MeshError(f"the mesh cannot serve the request; {peer[0]}:{peer[1]}: {cause}{doubt}")
