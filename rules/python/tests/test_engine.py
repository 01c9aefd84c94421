import dataclasses
import datetime as dt
import enum
import signal
import threading

import numpy as np
import pandas as pd
import pytest

import rete

ECHO = """
(deftemplate In (slot x) (multislot many))
(deftemplate Out (slot x) (multislot many))
(defrule echo (In (x ?x) (many $?many)) => (assert (Out (x ?x) (many ?many))))
"""
SILENCE = """
(deftemplate Beat (declare (time at)) (slot at) (slot device))
(defrule silent (on (absent (Beat (device ?d)) (Beat (device ?d)) 30s)) => (println "silent " ?d))
"""
Colour = enum.Enum("Colour", "RED")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (True, True),
        (np.bool_(False), False),
        (np.int32(3), 3),
        (np.float32(0.1), 0.1),
        (2**70, str(2**70)),
        (float("nan"), None),
        (pd.NaT, None),
        (pd.NA, None),
        (Colour.RED, "RED"),
        ('a "b" (c)', 'a "b" (c)'),
        (dt.datetime(1970, 1, 1, 0, 1), 60),
        (np.datetime64("1970-01-02"), 86_400),
        (pd.Timedelta(1500, "ms"), 1.5),
    ],
)
def test_values_come_back_in_output_and_queries(given, expected):
    run = rete.Rules(ECHO, emit="Out").start()
    run.add("In", {"x": given, "many": (given, 1)})
    slots = {"x": expected, "many": [expected, 1]}
    assert repr(list(run)) == repr([rete.Fact("Out", slots, 1)])
    assert repr(run.query("(Out (x ?x) (many $?many))").rows) == repr([slots])


def test_facts_are_given_and_retracted_in_every_form():
    In = dataclasses.make_dataclass("In", ["x"])
    forms = [("In", {"x": 1}), (In(2),), ({"@type": "In", "x": 3},), ("(In (x 4))",)]
    run = rete.Rules(ECHO).start()
    for form in forms:
        run.add(*form)
    for left, form in zip([[2, 3, 4], [3, 4], [4], []], forms, strict=True):
        run.retract(*form)
        assert [it["x"] for it in run.query("(In (x ?x))")] == left


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("Inn", {}), "did you mean `In`"),
        (("In", {"y": 1}), "no key is a slot"),
        (("In", {"x": [1]}), "multislot"),
        (("In", {"x": object()}), "slot `x`"),
        (("In", {"x": float("inf")}), "infinite"),
        (({"x": 1},), "@type"),
        ((5,), "a record is"),
        (("(In (x",), "never closed"),
    ],
)
def test_a_fact_that_does_not_fit_changes_nothing(args, words):
    run = rete.Rules(ECHO, emit="Out").start()
    with pytest.raises(rete.InputError, match=words):
        run.add(*args)
    run.add("In", {"x": 1})
    assert [it["x"] for it in run] == [1]


def test_wrong_rules_show_their_line():
    with pytest.raises(rete.CompileError, match=r"=> \(println \?y\)") as caught:
        rete.Rules("(defrule r (a ?x)\n => (println ?y))")
    assert (caught.value.file, caught.value.line) == ("<rules>", 2)
    with pytest.raises(rete.CompileError, match="Path"):
        rete.Rules("rules.clp")


def test_an_exception_comes_back_with_its_rule_and_the_run_goes_on():
    text = "(defrule share (n ?n) => (println (share ?n)))"
    rules = rete.Rules(text, functions={"share": lambda n, whole=12: whole // n})
    run = rules.start()
    with pytest.raises(rete.RuleError) as caught:
        run.feed(n=[{"values": [0]}, {"values": [4]}])
        list(run)
    assert caught.value.rule == "share"
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert [it.text for it in run] == ["3"]

    lenient = rules.start(strict=False)
    lenient.add("(n 0)")
    assert [type(it.cause) for it in lenient] == [ZeroDivisionError]


def test_the_clock_rings_timers_also_in_a_restored_run():
    rules = rete.Rules(SILENCE)
    run = rules.start()
    run.add("Beat", {"at": 0, "device": "a"})
    run.advance_to(29)
    assert list(run) == []
    saved = run.save()
    for each in (run, rules.restore(saved)):
        each.advance_to(dt.datetime(1970, 1, 1, 0, 0, 31))
        assert list(each) == [rete.Printed("silent a", 1)]
    with pytest.raises(rete.StateError, match="damaged"):
        rules.restore(saved[:-1])


def test_a_change_that_loses_a_timer_needs_force():
    run = rete.Rules(SILENCE).start()
    run.add("Beat", {"at": 0, "device": "a"})
    with pytest.raises(rete.WouldLose, match="force=True"):
        run.change_rules(rete.Rules(ECHO))
    run.change_rules(rete.Rules(ECHO, emit="Out"), force=True)
    run.add("In", {"x": 1})
    assert [it["x"] for it in run] == [1]


def test_why_and_why_not():
    run = rete.Rules(ECHO + "(defrule both (Out (x ?x)) (In (x 2)) =>)", emit="Out").start()
    run.add("In", {"x": 1})
    assert str(run.why(*run)) == "(Out (x 1) (many))  <- echo\n  (In (x 1) (many))  <- input"
    assert run.why_not("both").fails_at.text == "(In (x 2))"
    with pytest.raises(rete.QueryError):
        run.query("(In (z 1))")


def test_a_run_that_has_ended_takes_no_more():
    run = rete.Rules("(defrule stop (stop) => (halt))").start()
    run.add("(stop)")
    assert [it.halted for it in run] == [True]
    with pytest.raises(rete.RunEnded):
        run.add("(stop)")


def test_another_thread_runs_during_an_endless_step_and_ctrl_c_ends_it():
    has_begun = threading.Event()
    text = "(defrule spin (go) => (begun) (while TRUE))"
    run = rete.Rules(text, functions={"begun": has_begun.set}, max_turns=2**62).start()
    main = threading.main_thread().ident
    other = threading.Thread(
        target=lambda: has_begun.wait(60) and signal.pthread_kill(main, signal.SIGINT)
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    other.start()
    with pytest.raises(KeyboardInterrupt):
        run.add("(go)")
        list(run)
    other.join()
    signal.signal(signal.SIGINT, before)
    with pytest.raises(rete.RunEnded):
        run.add("(go)")
