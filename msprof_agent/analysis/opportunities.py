"""What slows all ranks of a job alike. Each function returns at most one opportunity, however small."""

from collections import Counter

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.case import Case, show_share
from msprof_agent.analysis.explanations import MAX_OPERATORS, operator_names
from msprof_agent.analysis.findings import Opportunity
from msprof_agent.analysis.mending import even_out_everything
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.arrays import Array
from msprof_agent.rank.sums import OPERATOR
from msprof_agent.rank.work import Basis
from msprof_agent.text import show_size, show_time

_USES_AI_CPU = "SELECT 1 FROM operator_sums WHERE on_ai_cpu LIMIT 1"
_AI_CPU = f"""
    SELECT {OPERATOR} AS operator, sum(end_ns - start_ns) AS total_ns FROM stored_tasks
    WHERE run_id = ? AND coalesce(device_id = ?, true) AND kind = 'kernel' AND core = 'AI_CPU'
      AND start_ns >= ? AND end_ns <= ? GROUP BY ALL"""


def host_bound(case: Case) -> list[Opportunity]:
    """Return the time in which a usual device waits for its host."""
    work = case.work
    share = float(np.median(work.host.sum(axis=1))) / work.elapsed_ns
    if share < thresholds.HOST_BOUND:
        return []
    summary = (
        f"the devices wait for their hosts, idle or during a collective, for {show_share(share)} of the step"
    )
    advice = (
        "Launch less: use graph mode, fused operators or larger batches, and bind each process to its CPUs."
    )
    if 2 * np.median(work.longest_gap) > np.median(work.host):
        summary += f", most of it in one gap of {show_time(float(np.median(work.longest_gap)))}"
        advice = "If the gap opens the step, give the data loader more workers and let it load ahead."
    return [Opportunity("host_bound", summary, share, advice)]


def exposed_communication(case: Case) -> list[Opportunity]:
    """Return what the job would gain if every transfer were hidden behind compute."""
    replay = case.work.replay
    if replay is None or not len(replay.comm):
        return []
    share = _saving_without(case, np.ones(len(replay.comm), bool))
    if len(case.work.ranks) < case.job.world_size:
        summary = (
            f"collectives that no compute hides take {show_share(share)} of the step, "
            "which may be waiting for the ranks that were not captured"
        )
        return [Opportunity("exposed_communication", summary, share, "Capture all ranks to tell.")]
    summary = f"transfers that no compute hides take {show_share(share)} of the step"
    advice = (
        "Overlap the collectives with compute, or move fewer bytes with lower precision or larger batches."
    )
    return [Opportunity("exposed_communication", summary, share, advice)]


def small_transfers(case: Case) -> list[Opportunity]:
    """Return what the job would gain if its small collectives took no time."""
    replay = case.work.replay
    if replay is None:
        return []
    small = (replay.comm.bytes > 0) & (replay.comm.bytes < thresholds.SMALL_TRANSFER_BYTES)
    if not small.any():
        return []
    share = _saving_without(case, small)
    per_step = small.sum() / case.work.compute.size
    summary = (
        f"transfers of less than {show_size(thresholds.SMALL_TRANSFER_BYTES)}, "
        f"{per_step:.0f} in a rank's step, take {show_share(share)} of it"
    )
    advice = "Fuse them into larger buckets: their time is latency, which bandwidth does not shorten."
    return [Opportunity("small_transfers", summary, share, advice)]


def pipeline_bubble(case: Case) -> list[Opportunity]:
    """Return the time in which stages would wait for each other with even work and instant transfers."""
    work = case.work
    stages = len({cohort.stage for cohort in work.cohorts})
    if stages < 2 or work.replay is None:
        return []
    scenario = Scenario(work)
    even_out_everything(scenario, work)
    scenario.set_transfers(np.zeros(len(work.replay.comm)))
    usual_host = np.median(work.host, axis=0)
    for row in range(len(work.ranks)):
        scenario.set_host(row, np.minimum(work.host[row], usual_host))
    busy_share = float(work.compute.mean(axis=0).sum() + usual_host.sum()) / work.elapsed_ns
    share = 1 - scenario.saving() - busy_share
    summary = f"filling and draining the pipeline of {stages} stages takes {show_share(share)} of the step"
    advice = "Use more micro-batches in a step, or an interleaved schedule."
    return [Opportunity("pipeline_bubble", summary, share, advice)]


def ai_cpu_operators(case: Case) -> list[Opportunity]:
    """Return the time of the operators that run on the AI CPU, as measured on one rank of each stage."""
    sample = [
        case.work.ranks[cohort.rows[0]] for cohort in case.work.cohorts if cohort.basis is Basis.KERNELS
    ]
    if not sample or not case.tables.rows(_USES_AI_CPU):
        return []
    since = int(min(work.edges[0] for work in sample))
    until = int(max(work.edges[-1] for work in sample))
    workers = [case.job.workers[work.rank] for work in sample]
    totals: Counter[int] = Counter()
    with case.tables.of_runs([worker.run.id for worker in workers]) as their_nodes:
        for worker in workers:
            span = since + worker.clock_offset_ns, until + worker.clock_offset_ns
            totals.update(dict(their_nodes.execute(_AI_CPU, worker.run.id, worker.device, *span).fetchall()))
    if not totals:
        return []
    share = totals.total() / len(sample) / case.work.elapsed_ns
    longest = [operator for operator, _ in totals.most_common(MAX_OPERATORS)]
    names = operator_names(case.tables, longest)
    listed = ", ".join(names[operator] for operator in longest)
    summary = f"operators on the AI CPU take {show_share(share)} of the step: {listed}"
    advice = "Give them data types that the AI core supports, such as int32 for int64, or replace them."
    return [Opportunity("ai_cpu_operators", summary, share, advice)]


def _saving_without(case: Case, operations: Array) -> float:
    """Return the share of the job's time that is saved if these operations' transfers take no time."""
    assert case.work.replay is not None
    scenario = Scenario(case.work)
    scenario.set_transfers(np.where(operations, 0, case.work.replay.transfers))
    return scenario.saving()
