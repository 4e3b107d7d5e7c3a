"""How long a step would take with some ranks or links mended, or with all work shared out evenly."""

import msgspec
import numpy as np

from msprof_agent.analysis.case import Case
from msprof_agent.analysis.findings import who
from msprof_agent.analysis.link_costs import mended_transfers
from msprof_agent.analysis.mending import even_out_everything
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.errors import Error, UsageError
from msprof_agent.job.catalog import select_job
from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.requests import WhatIf
from msprof_agent.text import fold_numbers

_LINK_USED = """
    SELECT count(*) FROM links
    WHERE job = ? AND [least(src_rank, dst_rank), greatest(src_rank, dst_rank)] = ? AND transit_ns > 0"""


class Prediction(msgspec.Struct):
    """The answer to a what-if question."""

    capture: str
    job: str
    steps: int
    """How many steps were replayed."""
    step_ns: int
    """The measured time of a mean step."""
    predicted_step_ns: int
    speedup: float
    replay_error: float
    """By what share the unchanged replay misses the measured time."""


def what_if(tables: CaptureTables, question: WhatIf) -> Prediction:
    """Replay a job mended as asked. Raise an error that says why, where no price can be given."""
    case = Case(tables, select_job(tables, question.job))
    if reason := why_no_price(case):
        raise Error(f"the job {case.job.name} cannot be replayed: {reason}")
    work = case.work
    scenario = Scenario(work)
    if question.even:
        even_out_everything(scenario, work)
    for rank in dict.fromkeys(question.fix_ranks):
        _fix_rank(case, scenario, _row_of(case, rank), kernels=not question.even)
    _fix_links(case, scenario, question.fix_links)
    step_ns = work.elapsed_ns / len(work.steps)
    predicted_ns = max(step_ns * (1 - scenario.saving()), 1)
    return Prediction(
        capture=tables.capture,
        job=case.job.name,
        steps=len(work.steps),
        step_ns=round(step_ns),
        predicted_step_ns=round(predicted_ns),
        speedup=step_ns / predicted_ns,
        replay_error=work.replay_error or 0.0,
    )


def why_no_price(case: Case) -> str | None:
    """Return why a job's replay cannot be trusted, or None if it can."""
    if not case.job.judged:
        return case.job.reason or "its ranks cannot be told apart"
    if case.work_if_any is None:
        return (
            "no kernel or collective of it has a measured time; capture with the switches task-time and hccl"
        )
    if case.has_fused_operators:
        return "its MC2 operators compute and wait in one kernel; run it without fused communication"
    if case.work.replay_error is None:
        return "as paired, its operations wait for each other in a circle"
    if not case.work.can_price:
        return (
            f"replayed unchanged, it misses the measured time by {case.work.replay_error:.0%}, "
            "as when peers of its sends were not captured or records were lost"
        )
    return None


def _row_of(case: Case, rank: int) -> int:
    ranks = [work.rank for work in case.work.ranks]
    if rank not in ranks:
        raise UsageError(f"{who([rank])} has no measured steps; give one of {fold_numbers(ranks)}")
    return ranks.index(rank)


def _fix_rank(case: Case, scenario: Scenario, row: int, *, kernels: bool) -> None:
    """Make a rank like its healthy peers, or like the other stages if it has none."""
    work = case.work
    suspect = next((suspect for suspect in case.lineup.suspects if suspect.row == row), None)
    if suspect and kernels:
        suspect.mend(scenario)
        return
    scenario.set_host(row, np.minimum(work.host[row], case.lineup.hosts.baseline[row]))
    cohort, member = work.seats[row]
    if not kernels or len(work.ranks) == 1:
        return
    if len(cohort.rows) == 1:
        usual_ns = np.median(np.delete(work.compute.sum(axis=1), row))
        scenario.scale_kernels(row, min(usual_ns / max(work.compute[row].sum(), 1), 1))
        return
    peers = [work.seats[peer][1] for peer in case.lineup.peers(row, case.lineup.totals)]
    usual = cohort.grid.times[peers].mean(axis=(0, 1))
    own = cohort.grid.times[member].mean(axis=0)
    if own.sum() > usual.sum():
        scenario.scale_kernels(row, usual / np.maximum(own, 1))


def _fix_links(case: Case, scenario: Scenario, links: list[tuple[int, int]]) -> None:
    assert case.work.replay is not None
    transfers = case.work.replay.transfers
    for low, high in sorted({(min(ends), max(ends)) for ends in links}):
        [(used,)] = case.tables.execute(_LINK_USED, case.job.name, [low, high]).fetchall()
        if not used:
            raise UsageError(
                f"no transfer between ranks {low} and {high} was measured; "
                "the table `links` lists those that were"
            )
        transfers = mended_transfers(case, (low, high), transfers)
    scenario.set_transfers(transfers)
