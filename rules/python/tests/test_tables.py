"""Tables in and out, against what `rete run` prints."""

import csv
import datetime as dt
import decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from conftest import ROOT

import rete

READERS = {
    "pandas": pd.read_csv,
    "polars": lambda path: pl.read_csv(path, infer_schema_length=None),
    "lazy": lambda path: pl.scan_csv(path, infer_schema_length=None),
    "duckdb": lambda path: duckdb.connect().read_csv(str(path)),
    "pyarrow": pyarrow.csv.read_csv,
    "dicts": lambda path: csv.DictReader(path.read_text().splitlines()),
    "tuples": lambda path: pd.read_csv(path).itertuples(),
}
COPY = """
(deftemplate In (declare (time at ms)) (slot at (type INTEGER)) (slot x))
(deftemplate Out (slot at) (slot x))
(defrule copy (In (at ?at) (x ?x)) => (assert (Out (at ?at) (x ?x))))
"""


@pytest.mark.parametrize("reader", READERS)
def test_traffic_prints_what_the_command_prints(reader):
    folder = ROOT / "examples" / "traffic"
    files = {"Camera": "cameras", "Stolen": "stolen", "Sighting": "sightings"}
    run = rete.Rules(folder / "rules.clp").start()
    run.feed(**{name: READERS[reader](folder / f"{it}.csv") for name, it in files.items()})
    run.finish()
    assert sorted(map(str, run)) == (folder / "expected.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([1, None], pa.int8()), [1, None]),
        (pa.array([2**64 - 1, 3], pa.uint64()), [str(2**64 - 1), 3]),
        (pa.array([0.1, float("nan")], pa.float32()), [0.1, None]),
        (pa.array([decimal.Decimal("1.25"), None]), [1.25, None]),
        (pa.array(["é", None], pa.string_view()), ["é", None]),
        (pa.array(["a", None]).dictionary_encode(), ["a", None]),
        (pa.array(["skipped", "b", "c"]).slice(1), ["b", "c"]),
        (pa.chunked_array([[True], [], [False]], pa.bool_()), [True, False]),
        (pa.array([dt.date(1970, 1, 2), None]), [86_400, None]),
        (pa.array([dt.timedelta(seconds=1.5), None]), [1.5, None]),
        (pa.nulls(2), [None, None]),
    ],
)
def test_each_type_of_column_gives_its_values(column, expected):
    run = rete.Rules(COPY, emit="Out").start()
    run.feed(In=pa.table({"at": [1, 2], "x": column}))
    assert [it["x"] for it in run] == expected


def test_times_take_the_unit_of_their_slot_whatever_their_zone():
    run = rete.Rules(COPY, emit="Out").start()
    at = pd.to_datetime(["1970-01-01 01:00:01.5"]).tz_localize("Europe/Berlin")
    run.feed(In=pd.DataFrame({"AT": at, " X": [1], "other": [{"a": 1}]}))
    assert [it["at"] for it in run] == [1500]


def test_output_is_a_table_for_every_library():
    run = rete.Rules(COPY, emit="Out").start()
    assert pa.table(run.table("Out")).column_names == ["@id", "at", "x"]
    run.feed(In=[{"at": 1, "x": 2}, {"at": 2, "x": 2.5}, {"at": 3, "x": None}])
    table, expected = run.table("Out"), [(1, 1, 2.0), (2, 2, 2.5), (3, 3, None)]
    assert pl.DataFrame(table).rows() == expected
    assert duckdb.from_arrow(table).fetchall() == expected
    assert pd.DataFrame.from_arrow(table).shape == (len(table), 3)
    assert list(run) == []
    with pytest.raises(rete.QueryError, match="emit="):
        run.table("In")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"at": [1], "y": [1]}, "`x` is missing"),
        ({"x": [1]}, "`at` is missing"),
        ({"at": [1, None], "x": [1, 2]}, "row 1"),
        ({"at": ["soon"], "x": [1]}, "column `at`"),
        ({"at": [1], "x": [{"a": 1}]}, "column `x`"),
        ({"at": [1], "x": [1], "@op": ["retract"]}, "`retract`"),
        ({"at": [2, 1], "x": [1, 2]}, "lateness"),
    ],
)
def test_a_wrong_table_names_its_fault(table, words):
    with pytest.raises(rete.InputError, match=words):
        rete.Rules(COPY).start().feed(In=pa.table(table))
