"""`diff` on real captures."""

import csv
import json
import shutil

import pytest

from tests.support.cluster import cli
from tests.support.needs import shared

pytestmark = pytest.mark.whole_job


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
