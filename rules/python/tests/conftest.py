"""Real peers on loopback, from the folder in RETE_BINARIES."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BINARIES = Path(os.environ.get("RETE_BINARIES", ROOT / "target" / "debug")).resolve()


class Net:
    def __init__(self, folder):
        self.folder, self.peers, self.urls, self.bootstrap = folder, [], [], []

    def start(self, count):
        for _ in range(count):
            name = f"p{len(self.peers)}"
            command = [BINARIES / "rete-peer", "--name", name, "--threads", "1", *self.bootstrap]
            command += ["--listen", "/ip4/127.0.0.1/tcp/0", "--http", "127.0.0.1:0"]
            with (self.folder / f"{name}.log").open("wb") as log:
                peer = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
            self.peers.append(peer)
            ready = dict(word.split("=") for word in peer.stdout.readline().split()[1:])
            self.bootstrap = ["--bootstrap", ready["p2p"]]
            self.urls.append(ready["http"])
        return self.urls[0]


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("RETE_HTTP_TOKEN", "RETE_PEER"):
        monkeypatch.delenv(name, raising=False)
    net = Net(tmp_path)
    yield net
    for peer in net.peers:
        peer.kill()
        peer.communicate()
