"""What `diff` calls a change."""

import csv
import json
import shutil

from msprof_agent.analysis.diff import Amount, Measure, changes_between
from tests.support.cluster import cli
from tests.support.needs import shared

OPERATORS = Measure("operator", "call", "")
RANKS = Measure("rank", "step", "", side_by_side=True)


def changes(old, new, measure=OPERATORS):
    amounts = ({name: Amount(*amount) for name, amount in side.items()} for side in (old, new))
    return [(c.name, c.change, c.regression) for c in changes_between(*amounts, measure, 0.1)]


def test_means_are_compared_and_not_totals():
    assert changes({"a": (100, 10), "b": (100, 10)}, {"a": (300, 30), "b": (25, 2)}) == [("b", 0.25, True)]


def test_a_gain_is_a_change_but_no_regression():
    assert changes({"a": (100, 1)}, {"a": (50, 1)}) == [("a", -0.5, False)]


def test_a_large_change_in_a_tiny_operator_does_not_count():
    assert changes({"big": (1000, 1), "tiny": (1, 1)}, {"big": (1000, 1), "tiny": (5, 1)}) == []


def test_one_rank_of_many_is_weighed_against_one_rank():
    old = {str(rank): (100, 1) for rank in range(1000)}
    assert changes(old, old | {"7": (150, 1)}, RANKS) == [("7", 0.5, True)]


def test_a_name_that_came_or_went_is_listed_unless_the_whole_kind_was_not_recorded():
    assert changes({"a": (1, 1)}, {"b": (1, 1)}) == [("a", None, False), ("b", None, False)]
    assert changes({"a": (1, 1)}, {}) == []


def test_captures_of_different_programs_are_refused(tmp_path):
    cli("import", "operator", shared("data/cann8/910b"), "--store", tmp_path)
    cli("import", "cluster", shared("data/parsed/stragglers"), "--store", tmp_path)
    assert "nothing was compared" in cli("diff", "operator", "cluster", "--store", tmp_path, status=1).stderr


def test_twice_the_memory_is_a_regression_and_the_step_is_unchanged(tmp_path):
    job = shared("data/parsed/ddp-text-level1")
    shutil.copytree(job, tmp_path / "larger", copy_function=shutil.copyfile)
    for file in (tmp_path / "larger").rglob("memory_record.csv"):
        rows = list(csv.DictReader(file.read_text().splitlines()))
        for row in rows:
            row["Total Reserved(MB)"] = row["Total Reserved(MB)"] and float(row["Total Reserved(MB)"]) * 2
        with file.open("w") as out:
            writer = csv.DictWriter(out, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    store = ("--store", tmp_path / "store")
    cli("import", "a", job, *store)
    cli("import", "b", tmp_path / "larger", *store)
    result = json.loads(cli("diff", "a", "b", *store, "--json", status=3).stdout)
    assert [(c["kind"], c["name"], round(c["change"], 3)) for c in result["changes"]] == [
        ("memory", "reserved", 1)
    ]
    assert [c["change"] for c in result["summary"] if c["kind"] == "step"] == [0, 0, 0, 0]
