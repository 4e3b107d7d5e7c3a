"""A report and a prediction as text for a terminal.

The input is their JSON and not their structs, so this works without the aggregator's libraries.
"""

from msprof_agent.protocol.problems import Problem
from msprof_agent.reports.report_tables import closing_tables, stage_table, step_shares
from msprof_agent.reports.sections import Data, Lines
from msprof_agent.reports.status_text import problems
from msprof_agent.text import count, fold_numbers, printable, show_size, show_time

MAX_FINDINGS = 20

_STEPS_FROM = {
    "marks": "by their marks",
    "period": "by the period of the operations",
    "whole": "the whole capture, which shows no period",
}
_GROUP_DIGITS = 3
"""Huawei's names of collectives hold this many of the last digits of a group's id."""


def report(data: Data) -> Lines:
    """Yield the lines of a report: where the step goes, what causes that, and then the tables."""
    ranks = count(len(data["ranks"]), "rank")
    yield f"{data['capture']}: {data['verdict']}, {ranks} on {_nodes(data)}"
    several_jobs = len(data["jobs"]) > 1
    for job in data["jobs"]:
        yield from _step(job, with_job=several_jobs)
    yield ""
    yield from findings(data)
    yield from (printable(f"Note: {note}.") for note in data["notes"])
    if data["undecoded_bytes"]:
        yield f"Note: {show_size(data['undecoded_bytes'])} could not be decoded; `status` lists the files."
    yield from problems([Problem(**problem) for problem in data["problems"]])
    yield from _opportunities(data["opportunities"], with_job=several_jobs)
    yield from closing_tables(data)


def _nodes(data: Data) -> str:
    """Return how many nodes the ranks ran on, or how many gave data if some did not."""
    some_gave_nothing = " of " in data["collected_from"]  # It reads like "1 of 2 nodes" then.
    if some_gave_nothing:
        return str(data["collected_from"])
    return count(len({rank["node"] for rank in data["ranks"]}), "node")


def _step(job: Data, *, with_job: bool) -> Lines:
    step = job["step"]
    if not step:
        return
    shares = step_shares(step)
    title = printable(f"Step of {job['job']}") if with_job else "Step"
    yield ""
    yield (
        f"{title}: {show_time(step['step_ns'])}, of which {shares['compute_share']:.0%} compute, "
        f"{shares['exposed_comm_share']:.0%} exposed communication and {shares['idle_share']:.0%} idle"
    )
    source = f"Mean of {count(len(job['steps']), 'step')}, {_STEPS_FROM[job['steps_from']]}."
    if job["replay_error"] is not None:
        source += f" The replay is within {job['replay_error']:.1%} of the measured time."
    yield source
    yield from stage_table(job)


def findings(data: Data) -> Lines:
    """Yield each finding of a report with its evidence."""
    found = data["findings"]
    if not found:
        yield "No findings."
    groups_by_job = {job["job"]: job["groups"] for job in data["jobs"]}
    for finding in found[:MAX_FINDINGS]:
        yield _statement(finding, with_job=len(data["jobs"]) > 1)
        for evidence in finding["evidence"]:
            yield _evidence_line(evidence, groups_by_job.get(finding["job"], []))
    if len(found) > MAX_FINDINGS:
        yield f"and {len(found) - MAX_FINDINGS} more findings, which --json lists"


def _evidence_line(evidence: Data, groups: list[Data]) -> str:
    collective = f"{evidence['op_name']} #{evidence['seq']} of {_group_name(evidence['group_id'], groups)}"
    line = f"    {show_time(evidence['cost_ns'])} in {collective}"
    if evidence["planes"]:
        line += f", planes {fold_numbers(evidence['planes'])}"
    return printable(line)


def _group_name(group_id: str, groups: list[Data]) -> str:
    """Return a name such as `dp group ..842`, or `group ..842` if the role is unknown."""
    name = f"group ..{group_id[-_GROUP_DIGITS:]}"
    role = next((group["role"] for group in groups if group_id in group["group_ids"]), None)
    if role:
        return f"{role} {name}"
    return name


def _opportunities(opportunities: list[Data], *, with_job: bool) -> Lines:
    if opportunities:
        yield ""
        yield "What slows all ranks alike"
    for opportunity in opportunities:
        yield _statement(opportunity, with_job=with_job)
        yield f"    {opportunity['advice']}"


def _statement(found: Data, *, with_job: bool) -> str:
    """Return the first line of a finding or an opportunity."""
    where = f" in {found['job']}" if with_job else ""
    return printable(f"{found['kind']}{where}: {found['summary']}.")


def prediction(data: Data) -> Lines:
    """Yield the answer of `whatif`."""
    gain_ns = data["step_ns"] - data["predicted_step_ns"]
    direction = "more" if gain_ns < 0 else "less"
    yield (
        f"A step takes {show_time(data['step_ns'])}, and would take {show_time(data['predicted_step_ns'])}: "
        f"{show_time(abs(gain_ns))} {direction}, "
        f"or {data['speedup']:.2f} times as fast."
    )
    yield printable(
        f"Replayed {count(data['steps'], 'step')} of {data['job']}. "
        f"Unchanged, the replay is within {data['replay_error']:.1%} of the measured time."
    )
