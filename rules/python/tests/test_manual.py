import re
import subprocess
import sys

from conftest import ROOT


def test_the_page_prints_what_it_shows(net, tmp_path, monkeypatch):
    monkeypatch.setenv("RETE_PEER", net.start(1))
    page = (ROOT / "docs" / "python.md").read_text()
    code, shown = (re.findall(f"```{kind}\n(.*?)```", page, re.S) for kind in ("python", "text"))
    command = [sys.executable, "-I", "-c", "".join(code)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.stderr, done.stdout) == ("", "".join(shown))
    assert len(code) == len(shown) == 5
