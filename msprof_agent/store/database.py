"""DuckDB in memory over one state of a capture's Parquet files.

A table is defined when a statement first names it, so a query pays only for what it reads.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from msprof_agent.errors import Error
from msprof_agent.model.runs import RunInfo
from msprof_agent.model.schema import HASH_SUFFIX
from msprof_agent.readers.catalog import record_schemas, stored_schemas
from msprof_agent.store.framework_views import HELPER_VIEWS, PUBLIC_VIEWS
from msprof_agent.store.layout import Store

Definition = str | Callable[[], pa.Table | str]

_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


def name_sql(key: str, alias: str) -> str:
    """The name that `names AS alias` found for a hash, or else the hash as the dictionary would write it."""
    return f"coalesce({alias}.name, nullif({key}, 0)::BIT::UBIGINT::VARCHAR)"


_VIEWS = {
    "names": "SELECT hash, arg_max(name, from_dictionary) AS name FROM stored_names GROUP BY hash",
    "api_calls": f"""
        SELECT node, run, level, CASE WHEN level = 'hccl' THEN coalesce(item, name) ELSE name END AS name,
               thread_id::BIGINT AS thread_id, start_ns, end_ns, item
        FROM api_event WHERE NOT before_start
        UNION ALL SELECT node, run, 'acl', api_name, thread_id, start_ns, end_ns, NULL FROM acl_api
        UNION ALL SELECT node, run, 'runtime', api_name, thread_id, start_ns, end_ns, NULL
        FROM runtime_api
        UNION ALL SELECT node, run, level, {name_sql("name_hash", "n")}, thread_id, start_ns, end_ns, NULL
        FROM stored_host_calls LEFT JOIN names n ON n.hash = name_hash""",
    "tasks": f"""
        SELECT node, run, device_id, stream_id, task_id, {name_sql("name_hash", "n")} AS name,
               start_ns, end_ns,
               {name_sql("task_type_hash", "k")} AS task_type, {name_sql("op_type_hash", "o")} AS op_type,
               batch_id, block_dims, model_id, is_hccl, s.* EXCLUDE (shape_id), kind, core, launch_ns
        FROM stored_tasks
        LEFT JOIN names n ON n.hash = name_hash
        LEFT JOIN names k ON k.hash = task_type_hash
        LEFT JOIN names o ON o.hash = op_type_hash
        LEFT JOIN (SELECT DISTINCT * FROM stored_shapes) s USING (shape_id)""",
    "tensors": """
        SELECT * EXCLUDE (found), unnest(found) FROM (
            SELECT node, run, NULL AS op_name, model_id, stream_id, task_id, cur_iter_num,
                   NULL::BIGINT AS time_ns, unnest(tensor_data) AS found FROM ge_tensor
            UNION ALL
            SELECT node, run, op_name, NULL, NULL, NULL, NULL, time_ns, unnest(tensor_data) FROM tensor_info
        )""",
    "fusions": """
        SELECT node, run, model_id, fusion_name,
               flatten(list(fusion_op ORDER BY place))[:least(max(fusion_op_num), 65536)::INT] AS fusion_op,
               input_mem_size, output_mem_size, weight_mem_size, workspace_mem_size, total_mem_size
        FROM (SELECT *, row_number() OVER () AS place
              FROM (FROM ge_fusion UNION ALL BY NAME FROM fusion_op_info))
        GROUP BY ALL""",
    "steps": """
        SELECT node, run, model_id, cur_iter_num AS step, min(time_ns) FILTER (tag = 'BEGIN') AS start_ns,
               max(time_ns) FILTER (tag = 'END') AS end_ns
        FROM ge_step GROUP BY ALL
        UNION ALL
        SELECT node, run, NULL, regexp_extract(message, '\\d{1,18}')::UBIGINT, start_ns, end_ns
        FROM msproftx WHERE regexp_full_match(message, 'step \\d{1,18}')""",
    "kernel_marks": "SELECT * EXCLUDE (run_id) FROM stored_kernel_marks",
    "host_ops": f"""
        SELECT node, run, thread_id, {name_sql("name_hash", "n")} AS name, start_ns, end_ns, kind,
               input_shapes
        FROM stored_host_ops LEFT JOIN names n ON n.hash = name_hash""",
    "task_counters": "SELECT * EXCLUDE (run_id) FROM stored_task_counters",
    "frequencies": "SELECT * EXCLUDE (run_id) FROM stored_frequencies",
    "memory": "SELECT * EXCLUDE (run_id) FROM stored_memory",
    **PUBLIC_VIEWS,
}
PUBLIC = (*(name for name in _VIEWS if name != "names"), *record_schemas())


class Database:
    def __init__(self, store: Store, capture: str, **config: Any) -> None:
        store.require(capture)
        self.store, self.capture = store, capture
        self.connection = duckdb.connect(config=_CONFIG | config)
        self.connection.execute("SET enable_progress_bar = false")
        self.runs: list[tuple[str, RunInfo]] = []
        """With the node of each."""
        self.open_nodes: set[str] = set()
        self.files: dict[str, list[str]] = {table: [] for table in stored_schemas()}
        self._model_id: int | None = None
        for node, (folder, summary) in store.nodes(capture).items():
            if summary.opening and summary.opening.command.model_id is not None:
                self._model_id = summary.opening.command.model_id
            if manifest := folder.manifest():
                self.runs += ((run.node or node, run) for _, run in sorted(manifest.runs.items()))
                self.open_nodes |= set() if manifest.stamp.closed else {node}
                for part in manifest.parts:
                    self.files[part.table].append(str(folder.tables / part.file))
        self.undefined: dict[str, Definition] = {
            **{f"stored_{table}": partial(self._stored, table) for table in self.files},
            **{table: partial(_resolved, table) for table in record_schemas()},
            **_VIEWS,
            **HELPER_VIEWS,
        }

    def need(self, text: str) -> None:
        """Define every table whose name is a word of `text`."""
        for name in re.findall(r"\w+", text.lower()):
            if (definition := self.undefined.pop(name, None)) is None:
                continue
            made = definition if isinstance(definition, str) else definition()
            if isinstance(made, str):
                self.need(" ".join(re.findall(r"(?:FROM|JOIN) (\w+)", made)))
                self.connection.execute(f"CREATE VIEW {name} AS {made}")
            else:
                self.connection.from_arrow(made).create(name)

    def execute(self, sql: str, *parameters: object) -> duckdb.DuckDBPyConnection:
        self.need(" ".join(re.findall(r"(?:FROM|JOIN) (\w+)", sql)))
        return self.connection.execute(sql, parameters)

    def rows(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        return list(self.stream(sql, *parameters))

    def stream(self, sql: str, *parameters: object) -> Iterator[dict[str, Any]]:
        result = self.execute(sql, *parameters)
        names = [column[0] for column in result.description]
        while rows := result.fetchmany(10_000):
            yield from (dict(zip(names, row, strict=True)) for row in rows)

    def confine(self) -> None:
        """From here on the connection can open these tables' files and no others."""
        files = [file for files in self.files.values() for file in files]
        self.connection.execute("SET allowed_paths = ?", [[*files, *map(_pattern, files)]])
        self.connection.execute("SET enable_external_access = false; SET lock_configuration = true")

    def _stored(self, table: str) -> pa.Table | str:
        if not self.files[table]:
            return stored_schemas()[table].empty_table()
        if gone := next((file for file in self.files[table] if not os.path.exists(file)), None):
            raise Error(f"{gone} is gone; run `msprof-agent rebuild {self.capture}`")
        patterns = (_pattern(file).replace("'", "''") for file in self.files[table])
        listed = ", ".join(f"'{pattern}'" for pattern in patterns)
        one_model = self._model_id is not None and "model_id" in stored_schemas()[table].names
        condition = f"coalesce(model_id = {self._model_id}, true)" if one_model else "true"
        return f"SELECT * FROM read_parquet([{listed}], hive_partitioning = false) WHERE {condition}"


def _pattern(path: str) -> str:
    """DuckDB takes a path for a pattern, so each wildcard is put in a class of its own."""
    return re.sub(r"[*?[]", r"[\g<0>]", path)


def _resolved(table: str) -> str:
    """A kind's table with its hashes spelt out."""
    schema = record_schemas()[table]
    columns, joins = dict[str, str](), []
    for field in schema:
        name = field.name.removesuffix(HASH_SUFFIX)
        if name == field.name:
            value = f't."{name}"'
        elif pa.types.is_list(field.type):
            value = f"""(SELECT coalesce(list({name_sql("key", "n")} ORDER BY place), [])
                FROM unnest(t.{field.name}) WITH ORDINALITY AS u(key, place)
                LEFT JOIN names n ON hash = key)"""
        else:
            value = name_sql(f"t.{field.name}", f"{name}_of")
            joins.append(f"LEFT JOIN names {name}_of ON {name}_of.hash = t.{field.name}")
        columns[name] = f"coalesce({columns[name]}, {value})" if name in columns else value
    listed = ", ".join(f'{value} AS "{name}"' for name, value in columns.items())
    return f"SELECT {listed} FROM stored_{table} t {' '.join(joins)}"
