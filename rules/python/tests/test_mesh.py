"""The client, against a run in the process."""

import datetime as dt
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from conftest import ROOT

import rete

COUNT = """
(deftemplate Pay (declare (time at)) (slot at) (slot card) (slot cents (type INTEGER)) (slot ok))
(deftemplate Seen (slot card) (slot n))
(deftemplate Echo (slot at) (slot ok) (slot share))
(defrule count (aggregate (by ?card) (?n (count)) (window 1h (Pay (card ?card))))
  => (assert (Seen (card ?card) (n ?n))))
(defrule echo (Pay (at ?at) (ok ?ok) (cents ?cents))
  => (assert (Echo (at ?at) (ok ?ok) (share (div 100 ?cents)))))
"""


def test_tables_give_the_output_and_the_answers_of_a_run(net):
    folder = ROOT / "examples" / "traffic"
    files = {"Camera": "cameras", "Stolen": "stolen", "Sighting": "sightings"}
    tables = {name: pd.read_csv(folder / f"{it}.csv") for name, it in files.items()}
    rules = rete.Rules(folder / "rules.clp", emit="Jam", lateness=0)
    run, program = rules.start(), rete.Mesh(net.start(2)).deploy("roads", rules, idle="never")
    run.feed(**tables)
    assert program.feed(**tables).stored == sum(map(len, tables.values()))
    items = list(run)
    assert list(program.watch(follow=False)) == items
    assert list(itertools.islice(program.watch(after=items[2]), 3)) == items[3:6]
    assert program.query("(Stolen (plate ?p))").rows == run.query("(Stolen (plate ?p))").rows
    assert program.why(items[-1]).reason.rule == run.why(items[-1]).reason.rule
    assert program.why_not("queue").conditions[0].text == run.why_not("queue").conditions[0].text


def test_a_decision_has_the_items_of_a_run_and_no_fault_passes_for_silence(net):
    rules = rete.Rules(COUNT, emit="Echo")
    run, program = rules.start(), rete.Mesh(net.start(1)).deploy("p", rules)
    for second, ok in enumerate([True, None, "a b", 2.5, float("nan")]):
        at = dt.datetime(2024, 1, 1, 0, 0, second, 500_000)
        pay = {"at": at, "card": 1, "cents": 5, "ok": ok}
        run.add("Pay", pay)
        assert program.decide("Pay", pay).items == list(run)
    with pytest.raises(rete.InputError, match="cents"):
        program.decide("Pay", pay | {"cents": "many"})
    with pytest.raises(rete.RuleError):
        program.decide("Pay", pay | {"cents": 0})
    assert program.decide("Pay", pay | {"cents": "many"}, strict=False).rejected == 1


def test_each_decision_counts_once_although_the_peer_in_use_dies(net):
    mesh = rete.Mesh(net.start(3))
    deadline = time.monotonic() + 120
    while sum(peer["voter"] for peer in mesh.status()["peers"]) < 3:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    program = mesh.deploy("p", rete.Rules(COUNT, emit="Seen"))

    def count(number):
        if number == 100:
            net.peers[0].kill()
        pay = {"at": 1, "card": 1, "cents": 1 + number, "ok": 1}
        return program.decide("Pay", pay, key=f"ké {number}").items[0]["n"]

    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(count, range(200)))
    assert sorted(counts) == list(range(1, 201))
    assert count(7) == counts[7]


def test_refusals_are_exceptions(net, monkeypatch, tmp_path):
    url = net.start(1)
    mesh = rete.Mesh(url)
    program = mesh.deploy("p", rete.Rules(COUNT))
    program.decide("(Pay (at 1) (card 1) (cents 1))")
    with pytest.raises(rete.WouldLose):
        mesh.deploy("p", rete.Rules("(defrule r (x) =>)"))
    with pytest.raises(rete.CompileError, match="`f` cannot be deployed"):
        mesh.deploy("q", rete.Rules("", functions={"f": lambda: 1}))
    with pytest.raises(rete.QueryError):
        program.query("(Pay (z 1))")
    program.undeploy()
    with pytest.raises(rete.MeshError, match="`p`"):
        mesh.program("p")

    token = (tmp_path / "state" / "rete" / "http-token").read_text()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    with pytest.raises(rete.MeshError, match="token"):
        rete.Mesh(url)
    assert rete.Mesh(url, token=token).status()["programs"] == []


def test_a_payment_that_is_too_late_for_a_rule_does_not_pass_for_allowed(net):
    rules = rete.Rules("""
        (deftemplate Pay (declare (time at)) (slot at))
        (defrule r (aggregate (?n (count)) (window 1m (Pay))) (test (> ?n 5)) => (println ?n))""")
    program = rete.Mesh(net.start(1)).deploy("late", rules)
    assert program.decide("Pay", {"at": 1000}).items == []
    with pytest.raises(rete.InputError, match="too late for rule `r`"):
        program.decide("Pay", {"at": 10})
    assert program.decide("Pay", {"at": 10}, strict=False).missed == {"r": 1}
