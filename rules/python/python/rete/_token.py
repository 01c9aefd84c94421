"""Finds the token of the user's own peer."""

import ipaddress
import os
import socket
import sys
from pathlib import Path


def _is_locked(path: Path) -> bool:
    """A peer locks its listing for as long as it runs."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _is_local(ip: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as probe:
            probe.bind((ip, 0))
    except OSError:
        return False
    return True


def own_peer(host: str, port: int) -> tuple[str, str] | None:
    """The address and the token of the user's own peer that `host` and `port` reach now.

    Loopback alone proves nothing: another user or a tunnel may listen there.
    """
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    state = state if state.is_absolute() else Path("~/.local/state").expanduser()
    try:
        ips = ["127.0.0.1", "::1"] if host == "localhost" else [str(ipaddress.ip_address(host))]
    except ValueError:
        return None
    for ip in ips:
        exact, anywhere = (f"[{ip}]", "[::]") if ":" in ip else (ip, "0.0.0.0")
        for path in state.glob(f"rete/listening/*:{port}@*"):
            bound = path.name.rpartition(f":{port}@")[0]
            if (bound == exact or (bound == anywhere and _is_local(ip))) and _is_locked(path):
                return ip, path.read_text(encoding="ascii").strip()
    return None
