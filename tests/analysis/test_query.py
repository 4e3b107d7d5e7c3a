"""Users' SQL reads one capture's tables and nothing else, within limits."""

import json

import pyarrow as pa
import pytest

from msprof_agent.analysis import query
from msprof_agent.errors import Error, UsageError
from msprof_agent.job.tables import TABLES
from msprof_agent.protocol.requests import Query
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store
from tests.support.handmade_tables import Rows


@pytest.fixture
def run(tmp_path):
    """Queries a capture that has no runs."""
    (Store.open(tmp_path, create=True).folder("c") / "nodes").mkdir(parents=True)

    def run(sql, format="json", **settings):
        return query.run_query(AggregatorSettings(store=tmp_path, **settings), "c", Query(sql, format))

    return run


def test_json_has_an_object_for_each_row_with_sums_as_whole_numbers(run):
    sql = "SELECT sum(n) AS total, 1.50 AS part, NULL::HUGEINT AS nothing FROM range(4) t(n)"
    assert run(sql) == b'[{"total":6,"part":1.50,"nothing":null}]'


def test_a_table_has_every_cell_as_text_and_says_which_columns_are_numbers(run):
    sql = "SELECT 9007199254740993 AS n, 1.50 AS d, 'x' AS t, [1, 2] AS l, {'a': true} AS s, NULL::TEXT AS z"
    assert json.loads(run(sql, "table")) == {
        "columns": ["n", "d", "t", "l", "s", "z"],
        "numeric": [True, True, False, False, False, False],
        "rows": [["9007199254740993", "1.50", "x", "[1,2]", '{"a":true}', None]],
    }


def test_csv_keeps_a_spreadsheet_from_running_text_but_leaves_numbers(run):
    cells = "['=1', ' +1', '@a ', 'a-', chr(9) || 'a', chr(13) || 'a']"
    sql = f'SELECT unnest({cells}) AS "-x", -1 AS n, true AS b'
    lines = ["'-x,n,b", "'=1", "' +1", "'@a ", "a-", "'\ta", '"\'\ra"']
    assert run(sql, "csv").decode() == lines[0] + "\r\n" + "".join(
        f"{line},-1,true\r\n" for line in lines[1:]
    )


def test_arrow_keeps_the_columns_of_an_empty_result(run):
    assert pa.ipc.open_stream(run("SELECT 7 AS n", "arrow")).read_all().to_pylist() == [{"n": 7}]
    assert pa.ipc.open_stream(run("SELECT 7 AS n WHERE false", "arrow")).schema.names == ["n"]


def test_public_tables_are_read_in_any_letter_case(run):
    assert run("SELECT count(*) AS n FROM Frequencies, MEMORY") == b'[{"n":0}]'


def test_a_statement_that_can_reach_tables_without_naming_them_gets_all():
    tables = Rows().tables
    assert query.reachable_from("SHOW TABLES", tables) == TABLES
    assert query.reachable_from("SELECT shown AS tasks FROM Ranks, members", tables) == ["ranks"]


@pytest.mark.parametrize("sql", ["CREATE TABLE t (n INT)", "SELECT 1; SELECT 2", ""])
def test_only_one_select_is_run(run, sql):
    with pytest.raises(UsageError, match=r"^give one SELECT statement; tables cannot be changed$"):
        run(sql)


def test_no_file_is_read(run, tmp_path):
    with pytest.raises(UsageError, match=r"^a query reads its capture's tables, and no files$"):
        run(f"FROM read_text('{tmp_path}/format.json')")


def test_an_unknown_table_is_answered_with_the_usual_ones(run):
    with pytest.raises(UsageError) as error:
        run("FROM nowhere")
    assert str(error.value) == (
        "Catalog Error: Table with name nowhere does not exist; the tables are ranks, api_calls, tasks, "
        "hccl_tasks, planes, collectives, links, kernel_marks and those in docs/tables.md"
    )


def test_another_error_is_one_line_without_the_echo_of_the_statement(run):
    with pytest.raises(UsageError) as error:
        run("SELECT m FROM range(1) t(n)")
    assert str(error.value) == (
        'Binder Error: Referenced column "m" not found in FROM clause! Candidate bindings: "n"'
    )


def test_the_limit_of_rows_counts_over_all_batches(run):
    assert (
        pa.ipc.open_stream(run("FROM range(10001)", "arrow", query_rows=10_001)).read_all().num_rows == 10_001
    )
    message = "^the result is past the limit of 10,000 rows; add a LIMIT, or export Parquet$"
    with pytest.raises(Error, match=message):
        run("FROM range(10001)", query_rows=10_000)


def test_the_limit_of_memory_is_named_with_its_setting(run):
    with pytest.raises(Error, match=r"more than the limit of 2\.0 MB; narrow it, or raise query_memory"):
        run("SELECT list(n) FROM range(3000000) t(n)", query_memory=2_000_000)


def test_a_query_has_four_threads(run):
    assert run("SELECT current_setting('threads') AS n") == b'[{"n":4}]'


def test_a_failure_while_the_statement_runs_is_one_line_too(run):
    with pytest.raises(UsageError) as error:
        run("SELECT 'x'::INT")
    assert str(error.value) == "Conversion Error: Could not convert string 'x' to INT32"
