"""A typed result is worked out once for a state of a capture."""

from msprof_agent.analysis.findings import Operator
from msprof_agent.analysis.kept import kept
from tests.support.handmade_tables import Rows

FIRST = Operator("first", 2, 1)
SECOND = Operator("second", 2, 1)


def test_a_result_is_kept_under_its_title_whatever_that_holds(tmp_path):
    tables = Rows(tmp_path).tables
    assert kept(tables, "a/b", Operator, lambda: FIRST) == FIRST
    assert kept(tables, "a/b", Operator, lambda: SECOND) == FIRST
    assert kept(tables, "a/c", Operator, lambda: SECOND) == SECOND


def test_a_result_of_another_shape_is_made_again(tmp_path):
    tables = Rows(tmp_path).tables
    kept(tables, "title", int, lambda: 5)
    assert kept(tables, "title", Operator, lambda: FIRST) == FIRST
