"""The tables of the text report: stages, ranks, groups, links, operators and memory."""

from math import inf

from msprof_agent.reports.sections import MAX_ROWS, Data, Lines, section
from msprof_agent.text import fold_numbers

MAX_WORST = 10
"""This many rows are shown of a table that is sorted with the worst first."""
MAX_OPERATORS = 15

_PARTS_OF_A_STEP = ("compute", "exposed_comm", "idle")
_SHARE_KEYS = " ".join(f"{part}_share" for part in _PARTS_OF_A_STEP)
_LEAST_BYTES_FOR_A_BANDWIDTH = 1_000_000
"""A link that moved less shows its latency and not its bandwidth, so it is listed last."""


def step_shares(step: Data | None) -> Data:
    """Return a step's time and the share of each part, or nothing where the step was not measured."""
    if not step:
        return {}
    shares = {f"{part}_share": step[f"{part}_ns"] / max(step["step_ns"], 1) for part in _PARTS_OF_A_STEP}
    return {"step_ns": step["step_ns"], **shares}


def stage_table(job: Data) -> Lines:
    stages = [
        {"stage": stage["stage"], "members": fold_numbers(stage["ranks"]), **step_shares(stage["step"])}
        for stage in job["stages"]
    ]
    return section("Stages", stages, f"stage members step_ns {_SHARE_KEYS}")


def closing_tables(report: Data) -> Lines:
    """Yield the tables that end a report. They name the job of a row only if there are several."""
    job_key = "job" if len(report["jobs"]) > 1 else ""
    yield from _ranks(report, job_key)
    yield from _groups(report["jobs"], job_key)
    yield from section("Planes", report["planes"], "plane_id ranks tasks bytes transit_ns wait_ns")
    yield from _links(report["links"], job_key)
    yield from _operators(report["operators"])
    yield from _memory(report["memory"], job_key)
    yield from section("Steps", report["steps"], "step runs mean_ns longest_ns")


def _ranks(report: Data, job_key: str) -> Lines:
    """Of a large job, show first a rank of each finding, and then those that the others wait for."""
    ranks = [rank | step_shares(rank["step"]) for rank in report["ranks"]]
    if len(ranks) > MAX_ROWS:
        named = {(finding["job"], finding["ranks"][0]) for finding in report["findings"] if finding["ranks"]}
        ranks.sort(key=lambda rank: ((rank["job"], rank["rank"]) not in named, _waiting(rank)))
    step_keys = _SHARE_KEYS if any(rank["step"] for rank in ranks) else "own_ns"
    keys = f"{job_key} rank node device_id stage {step_keys} collectives transit_ns wait_ns late_ns"
    return section("Ranks", ranks, keys, which="those that wait least")


def _waiting(rank: Data) -> float:
    """Return a figure that is least for the rank that the others wait for."""
    if rank["step"]:
        return float(rank["exposed_comm_share"])
    return -float(rank["own_ns"] or 0)


def _groups(jobs: list[Data], job_key: str) -> Lines:
    groups = []
    for job in jobs:
        for group in job["groups"]:
            operations = ", ".join(name.removeprefix("hcom_").rstrip("_") for name in group["operations"])
            groups.append(
                group | {"job": job["job"], "groups": len(group["group_ids"]), "operations": operations}
            )
    keys = f"{job_key} role size groups operations calls total_ns bytes"
    return section("Groups, for one member", groups, keys, which="longest", limit=MAX_WORST)


def _links(links: list[Data], job_key: str) -> Lines:
    def slowest_first(link: Data) -> tuple[bool, float]:
        moved_little = (link["bytes"] or 0) < _LEAST_BYTES_FOR_A_BANDWIDTH
        return moved_little, link["gbps"] or inf

    keys = f"{job_key} src_rank dst_rank link bytes transit_ns gbps"
    return section("Links", sorted(links, key=slowest_first), keys, which="slowest", limit=MAX_WORST)


def _operators(operators: list[Data]) -> Lines:
    rows = [operator | {"busy_share": operator["bound_ratio"]} for operator in operators]
    keys = "name calls total_ns longest_ns bound_by bound_pipe busy_share"
    return section("Top operators", rows, keys, which="longest", limit=MAX_OPERATORS)


def _memory(memory: Data, job_key: str) -> Lines:
    keys = f"{job_key} rank allocated_bytes reserved_bytes"
    yield from section("Peak memory", memory["peaks"], keys, which="highest", limit=MAX_WORST)
    yield from section("Held at the highest peak", memory["holders"], "name bytes tensors")
