"""Results as text for a terminal. It reads plain data, so it works in the base install."""

from collections.abc import Callable, Iterator
from math import inf
from typing import Any

from msprof_agent.protocol.problems import Problem
from msprof_agent.reports.status_text import problems
from msprof_agent.text import count, fold_numbers, printable, show_size, show_time, table

MAX_ROWS = 32
MAX_WORST = 10
"""How many rows are shown of a table that is sorted with the worst first."""
MAX_OPERATORS = 15
MAX_FINDINGS = 20

Lines = Iterator[str]
Data = dict[str, Any]

_PARTS = {"compute": "compute_ns", "exposed_comm": "exposed_comm_ns", "idle": "idle_ns"}
_SHARES = " ".join(f"{part}_share" for part in _PARTS)
_STEPS_FROM = {
    "marks": "by their marks",
    "period": "by the period of the operations",
    "whole": "the whole capture, which shows no period",
}
_TEXT_COLUMNS = {"job", "node", "name", "link", "role", "operations", "members", "bound_by", "bound_pipe"}
_GROUP_DIGITS = 3
_REAL_DATA_BYTES = 1_000_000
"""A link that moved less shows its latency and not its bandwidth, so it is listed last."""
_UNITS = ("_ns", "_id", "_share", "_bytes")


def report(data: Data) -> Lines:
    """Yield the lines of a report: where the step goes, what causes that, and then the tables."""
    ranks = count(len(data["ranks"]), "rank")
    yield f"{data['capture']}: {data['verdict']}, {ranks} on {_nodes(data)}"
    several_jobs = len(data["jobs"]) > 1
    for job in data["jobs"]:
        yield from _step(job, named=several_jobs)
    yield ""
    yield from findings(data)
    yield from (printable(f"Note: {note}.") for note in data["notes"])
    if data["undecoded_bytes"]:
        yield f"Note: {show_size(data['undecoded_bytes'])} could not be decoded; `status` lists the files."
    yield from problems([Problem(**problem) for problem in data["problems"]])
    yield from _opportunities(data["opportunities"], named=several_jobs)
    yield from _tables(data, "job " if several_jobs else "")


def _nodes(data: Data) -> str:
    """Return how many nodes the ranks ran on, or how many gave data if some did not."""
    if " of " in data["collected_from"]:
        return str(data["collected_from"])
    return count(len({rank["node"] for rank in data["ranks"]}), "node")


def _step(job: Data, *, named: bool) -> Lines:
    step = job["step"]
    if not step:
        return
    shares = _shares(step)
    title = printable(f"Step of {job['job']}") if named else "Step"
    yield ""
    yield (
        f"{title}: {show_time(step['step_ns'])}, of which {shares['compute_share']:.0%} compute, "
        f"{shares['exposed_comm_share']:.0%} exposed communication and {shares['idle_share']:.0%} idle"
    )
    source = f"Mean of {count(len(job['steps']), 'step')}, {_STEPS_FROM[job['steps_from']]}."
    if job["replay_error"] is not None:
        source += f" The replay is within {job['replay_error']:.1%} of the measured time."
    yield source
    stages = [
        {"stage": stage["stage"], "members": fold_numbers(stage["ranks"]), **_shares(stage["step"])}
        for stage in job["stages"]
    ]
    yield from _section("Stages", stages, f"stage members step_ns {_SHARES}")


def _shares(step: Data | None) -> Data:
    """Return a step's time and the share of each part, or nothing where the step was not measured."""
    if not step:
        return {}
    shares = {f"{part}_share": step[key] / max(step["step_ns"], 1) for part, key in _PARTS.items()}
    return {"step_ns": step["step_ns"], **shares}


def findings(data: Data) -> Lines:
    """Yield each finding of a report with its evidence."""
    found = data["findings"]
    if not found:
        yield "No findings."
    for finding in found[:MAX_FINDINGS]:
        yield _statement(finding, named=len(data["jobs"]) > 1)
        for shown in finding["evidence"]:
            collective = f"{shown['op_name']} #{shown['seq']} of {_group(data, finding, shown['group_id'])}"
            line = f"{show_time(shown['cost_ns'])} in {collective}"
            if shown["planes"]:
                line += f", planes {fold_numbers(shown['planes'])}"
            yield f"    {printable(line)}"
    if len(found) > MAX_FINDINGS:
        yield f"and {len(found) - MAX_FINDINGS} more findings, which --json lists"


def _group(data: Data, finding: Data, group_id: str) -> str:
    """Return a group's role and the last digits of its id, which Huawei's names of collectives hold too."""
    groups = (group for job in data["jobs"] if job["job"] == finding["job"] for group in job["groups"])
    role = next((group["role"] for group in groups if group_id in group["group_ids"]), None)
    return f"{role or ''} group ..{group_id[-_GROUP_DIGITS:]}".lstrip()


def _opportunities(opportunities: list[Data], *, named: bool) -> Lines:
    if opportunities:
        yield ""
        yield "What slows all ranks alike"
    for opportunity in opportunities:
        yield _statement(opportunity, named=named)
        yield f"    {opportunity['advice']}"


def _statement(found: Data, *, named: bool) -> str:
    where = f" in {found['job']}" if named else ""
    return printable(f"{found['kind']}{where}: {found['summary']}.")


def _tables(data: Data, job_column: str) -> Lines:
    ranks = [rank | _shares(rank["step"]) for rank in data["ranks"]]
    if len(ranks) > MAX_ROWS:
        accused = {(finding["job"], rank) for finding in data["findings"] for rank in finding["ranks"][:1]}
        ranks.sort(key=lambda rank: ((rank["job"], rank["rank"]) not in accused, _waiting(rank)))
    step = _SHARES if any(rank["step"] for rank in ranks) else "own_ns"
    columns = f"{job_column}rank node device_id stage {step} collectives transit_ns wait_ns late_ns"
    yield from _section("Ranks", ranks, columns, "those that wait least")

    groups = [
        group | {"job": job["job"], "groups": len(group["group_ids"]), "operations": _operations(group)}
        for job in data["jobs"]
        for group in job["groups"]
    ]
    columns = f"{job_column}role size groups operations calls total_ns bytes"
    yield from _section("Groups, for one member", groups, columns, "longest", MAX_WORST)
    yield from _section("Planes", data["planes"], "plane_id ranks tasks bytes transit_ns wait_ns")

    links = sorted(
        data["links"], key=lambda link: ((link["bytes"] or 0) < _REAL_DATA_BYTES, link["gbps"] or inf)
    )
    columns = f"{job_column}src_rank dst_rank link bytes transit_ns gbps"
    yield from _section("Links", links, columns, "slowest", MAX_WORST)

    operators = [operator | {"busy_share": operator["bound_ratio"]} for operator in data["operators"]]
    columns = "name calls total_ns longest_ns bound_by bound_pipe busy_share"
    yield from _section("Top operators", operators, columns, "longest", MAX_OPERATORS)

    memory = data["memory"]
    columns = f"{job_column}rank allocated_bytes reserved_bytes"
    yield from _section("Peak memory", memory["peaks"], columns, "highest", MAX_WORST)
    yield from _section("Held at the highest peak", memory["holders"], "name bytes tensors")
    yield from _section("Steps", data["steps"], "step runs mean_ns longest_ns")


def _waiting(rank: Data) -> float:
    """Return a figure that is least for the rank that the others wait for."""
    return float(rank.get("exposed_comm_share", -(rank["own_ns"] or 0)))


def _operations(group: Data) -> str:
    return ", ".join(name.removeprefix("hcom_").rstrip("_") for name in group["operations"])


def _section(
    title: str, rows: list[Data], columns: str, order: str = "first", limit: int = MAX_ROWS
) -> Lines:
    """Yield a titled table of these keys. A column with no value in any row is left out."""
    if not rows:
        return
    yield ""
    yield title + (f" ({limit} of {len(rows)}, {order})" if len(rows) > limit else "")
    rows = rows[:limit]
    keys = [key for key in columns.split() if any(row.get(key) is not None for row in rows)]
    left = [place for place, key in enumerate(keys) if key in _TEXT_COLUMNS]
    yield from table(
        list(map(_heading, keys)), ([_shown(key, row.get(key)) for key in keys] for row in rows), left
    )


def _heading(key: str) -> str:
    for unit in _UNITS:
        key = key.removesuffix(unit)
    return key.replace("gbps", "GB/s")


def _shown(key: str, value: Any) -> str | None:
    styles: dict[str, Callable[[Any], str]] = {
        "bytes": show_size,
        "gbps": "{:.1f}".format,
        "ns": show_time,
        "share": "{:.0%}".format,
    }
    if value is None:
        return None
    return styles.get(key.rpartition("_")[2], str)(value)


def prediction(data: Data) -> Lines:
    """Yield the answer of `whatif`."""
    gain_ns = data["step_ns"] - data["predicted_step_ns"]
    yield (
        f"A step takes {show_time(data['step_ns'])}, and would take {show_time(data['predicted_step_ns'])}: "
        f"{show_time(abs(gain_ns))} {'more' if gain_ns < 0 else 'less'}, "
        f"or {data['speedup']:.2f} times as fast."
    )
    yield printable(
        f"Replayed {count(data['steps'], 'step')} of {data['job']}. "
        f"Unchanged, the replay is within {data['replay_error']:.1%} of the measured time."
    )
