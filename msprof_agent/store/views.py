"""The public tables of single runs, as SQL over the stored ones."""

import pyarrow as pa

from msprof_agent.model.schema import HASH_SUFFIX
from msprof_agent.readers.catalog import record_schemas
from msprof_agent.store.framework_views import PUBLIC_VIEWS


def name_sql(key: str, alias: str) -> str:
    """Return SQL for the name that `names AS alias` found, or else the hash as a dictionary writes it."""
    return f"coalesce({alias}.name, nullif({key}, 0)::BIT::UBIGINT::VARCHAR)"


VIEWS = {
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
PUBLIC = (*(name for name in VIEWS if name != "names"), *record_schemas())


def record_view(table: str) -> str:
    """Return the SQL of a kind's table, with names in place of its hashes."""
    columns: dict[str, str] = {}
    joins = []
    for field in record_schemas()[table]:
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
        if name in columns:  # One layout of the table has the name as text, and another as a hash.
            value = f"coalesce({columns[name]}, {value})"
        columns[name] = value
    listed = ", ".join(f'{value} AS "{name}"' for name, value in columns.items())
    return f"SELECT {listed} FROM stored_{table} t {' '.join(joins)}"
