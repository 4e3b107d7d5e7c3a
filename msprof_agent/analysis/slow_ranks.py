"""Slow ranks and nodes: those suspects that hold the job back, each with its cause and its price."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from msprof_agent.analysis import thresholds
from msprof_agent.analysis.case import Case, show_share
from msprof_agent.analysis.evidence import Accusation, add_evidence
from msprof_agent.analysis.explanations import longer_host_operator, longer_kernels
from msprof_agent.analysis.findings import Finding, who
from msprof_agent.analysis.scenario import Scenario
from msprof_agent.analysis.suspects import Suspect
from msprof_agent.text import count, show_time

_MOST_PRICED = 8
"""Each price takes two replays. Culprits past this many are named, but get no price or explanation."""
_VERBS = {"kernels": "computes", "host": "is held up by its host and takes", None: "takes"}


@dataclass(frozen=True, eq=False)
class Culprit:
    """One slow rank, or all ranks of a slow node, the slowest first."""

    suspects: list[Suspect]

    @property
    def lead(self) -> Suspect:
        """The rank that stands for all: one of middling slowness."""
        return self.suspects[len(self.suspects) // 2]


def find_slow_ranks(case: Case) -> list[Finding]:
    """Return a finding for each slow rank or node that costs the job time."""
    if once := case.lineup.worst_slow_step():
        case.notes.append(
            f"all kernels of {who(case.work.rank_numbers([once.row]), case.job)} took "
            f"{show_share(once.size)} longer in step {case.work.steps[once.steps][0]}; "
            f"capture {2 * len(once.steps)} steps or more to tell whether that recurs"
        )
    culprits = _without_idle_bystanders(case, _by_node(case))
    together = _saving(case, culprits)
    if together < thresholds.LEAST_RANK_COST:
        case.notes += _harmless(case, culprits)
        return []
    accusations = []
    harmless = []
    for culprit in culprits[:_MOST_PRICED]:
        # Two slow ranks hide each other, so each is also tried as the only one left.
        others = [other for other in culprits if other is not culprit]
        alone = _saving(case, [culprit]) if others else together
        as_last = together - _saving(case, others)
        if max(alone, as_last) < thresholds.LEAST_RANK_COST:
            harmless.append(culprit)
            continue
        finding = _named(case, culprit)
        finding.summary += f"; {_explain(case, culprit, finding)}; {case.set_price(finding, alone)}"
        if case.work.can_price and together - alone >= thresholds.LEAST_JOB_COST:
            finding.summary += f", and {show_share(together)} together with the other slow ranks"
        rows = [suspect.row for suspect in culprit.suspects]
        accusations.append(Accusation(finding, rows, culprit.lead.steps))
    add_evidence(case, *accusations)
    findings = [accusation.finding for accusation in accusations]
    case.notes += _harmless(case, harmless)
    return findings + [_named(case, culprit) for culprit in culprits[_MOST_PRICED:]]


def _without_idle_bystanders(case: Case, culprits: list[Culprit]) -> list[Culprit]:
    """Leave out slow hosts that cost little and whose peers idle too. Idle time moves between such ranks."""

    def peers_idle(culprit: Culprit) -> bool:
        usual_ns = case.lineup.hosts.baseline[culprit.lead.row].sum()
        return bool(usual_ns >= thresholds.IDLE_PEERS * case.work.elapsed_ns)

    doubtful = [culprit for culprit in culprits if culprit.lead.cause == "host" and peers_idle(culprit)]
    if _saving(case, doubtful) >= thresholds.LEAST_HOST_COST:
        return culprits
    return [culprit for culprit in culprits if culprit not in doubtful]


def _saving(case: Case, culprits: list[Culprit]) -> float:
    """Return the share of the job's time that mending all these culprits would save."""
    if not culprits:
        return 0.0
    scenario = Scenario(case.work)
    for culprit in culprits:
        for suspect in culprit.suspects:
            suspect.mend(scenario)
    return scenario.saving()


def _by_node(case: Case) -> list[Culprit]:
    """Return the suspects, the slowest first, with those of a node that is slow as a whole taken together."""
    nodes = [case.job.workers[work.rank].node for work in case.work.ranks]
    ranks_on = Counter(nodes)
    suspects_on: dict[str, list[Suspect]] = defaultdict(list)
    for suspect in case.lineup.suspects:
        suspects_on[nodes[suspect.row]].append(suspect)
    culprits = []
    for node, suspects in suspects_on.items():
        if len(suspects) == ranks_on[node]:
            culprits.append(Culprit(suspects))
        else:
            culprits += (Culprit([suspect]) for suspect in suspects)
    return sorted(culprits, key=lambda culprit: -culprit.lead.weight)


def _ranks(case: Case, culprits: Iterable[Culprit]) -> list[int]:
    return case.work.rank_numbers(suspect.row for culprit in culprits for suspect in culprit.suspects)


def _harmless(case: Case, culprits: list[Culprit]) -> list[str]:
    """Return one note on the culprits that cost the job next to nothing, if there are any."""
    if not culprits:
        return []
    return [f"{who(_ranks(case, culprits))} took longer than usual, but held nobody up"]


def _named(case: Case, culprit: Culprit) -> Finding:
    """Return a finding that says who is slow, by how much and when."""
    lead = culprit.lead
    ranks = _ranks(case, [culprit])
    finding = Finding.about("slow_rank", ranks, case.job)
    subject = who(ranks, case.job)
    if len(ranks) > 1:
        finding.kind = "slow_node"
        subject = f"node {finding.nodes[0]} ({who(ranks)})"
    finding.cause = lead.cause
    finding.slowdown = float(np.mean([suspect.slowdown for suspect in culprit.suspects]))
    finding.occurrences = int(lead.steps.sum())
    finding.out_of = len(lead.steps)
    when = f"in {finding.occurrences} of {count(finding.out_of, 'step')}"
    if finding.out_of == 1:
        when = "in the one step that was captured"
    # The first step lacks the wait that precedes it, so a slow host may show only from the second.
    first_telling_step = 0
    if lead.cause == "host" and finding.out_of > 1:
        first_telling_step = 1
    if lead.lasting and not lead.steps[first_telling_step]:
        finding.since_step = int(case.work.steps[lead.steps][0])
        when = f"from step {finding.since_step} on"
    verb = _VERBS[lead.cause]
    finding.summary = f"{subject} {verb} {show_share(finding.slowdown)} longer than its peers {when}"
    return finding


def _explain(case: Case, culprit: Culprit, finding: Finding) -> str:
    """Return a clause on what takes longer, and list those operators in the finding."""
    lead = culprit.lead
    if lead.cause == "host":
        return _explain_host(case, lead, finding)
    finding.operators = longer_kernels(case.tables, case.work, lead.row, lead.peers, lead.steps)
    clauses = []
    if fall := case.frequency_falls.get(case.work.ranks[lead.row].rank):
        clauses.append(f"its frequency is {show_share(fall)} below theirs")
    if finding.operators:
        listed = (f"{op.name} +{show_time(op.total_ns - op.peers_ns)}" for op in finding.operators)
        clauses.append(f"these operators took longer: {', '.join(listed)}")
    return "; ".join(clauses) or "no operator times were captured to tell a slow device from more work"


def _explain_host(case: Case, lead: Suspect, finding: Finding) -> str:
    """Return a clause on how long the device idled and what its host did, and list that in the finding."""
    work = case.work.ranks[lead.row]
    excess_ns = float((work.host - lead.healthy_host_ns).sum())
    clause = f"the device sat idle {show_time(excess_ns / finding.occurrences)} longer in a step"
    if work.late_launch_share >= thresholds.LAUNCH_BOUND:
        clause += ", waiting for launches"
    first, last = np.flatnonzero(lead.steps)[[0, -1]]
    span = (int(work.edges[first]), int(work.edges[last + 1]))
    ranks = [work.rank, *case.work.rank_numbers(lead.peers)]
    if operator := longer_host_operator(case.tables, case.job, ranks, span, excess_ns):
        finding.operators = [operator]
        clause += (
            f", and the host spent {show_time(operator.total_ns - operator.peers_ns)} more in {operator.name}"
        )
    return clause
