"""Which tables a statement has defined."""

import pytest

from msprof_agent.store.database import Database


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT * FROM main."Tasks"',
        "DESCRIBE tasks",
        "SELECT (SELECT count(*) FROM tasks)",
        "PIVOT tasks ON kind USING count(*)",
        "EXPLAIN FROM tasks",
        "CREATE TABLE own AS FROM tasks; FROM own",
        "FROM query_table('tasks')",
        "FROM pragma_table_info('tasks')",
    ],
)
def test_a_table_is_found_however_a_statement_names_it(sql):
    assert Database([]).arrow(sql).column_names


def test_a_column_or_a_text_that_reads_like_a_table_is_none():
    assert Database([]).tables_in("SELECT tasks, 'FROM steps' FROM memory") == ["memory"]
