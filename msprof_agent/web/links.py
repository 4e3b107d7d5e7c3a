"""A job's links, each beside the usual bandwidth of its kind."""

import msgspec

from msprof_agent.analysis.findings import Finding
from msprof_agent.job.tables import CaptureTables

_LINKS = """
    SELECT job, src_rank, dst_rank, link, bytes, gbps,
           median(gbps) OVER (PARTITION BY job, link) AS usual_gbps
    FROM links WHERE gbps > 0 AND src_rank IS NOT NULL AND dst_rank IS NOT NULL
    ORDER BY gbps / usual_gbps, job, src_rank, dst_rank"""


class Link(msgspec.Struct):
    """All transfers from one rank to another over one kind of link."""

    job: str
    src_rank: int
    dst_rank: int
    link: str
    bytes: int
    gbps: float
    usual_gbps: float
    """The median of the job's links of this kind."""
    blamed: bool
    """Whether a finding names it. A link into a late rank looks slow too, and is not blamed."""


def measured_links(tables: CaptureTables, findings: list[Finding]) -> list[Link]:
    """Return the links whose ends and bandwidth are known: the blamed ones, and then the slowest first."""
    blamed = {(finding.job, frozenset(finding.ranks)) for finding in findings if finding.kind == "slow_link"}
    links = []
    for row in tables.stream(_LINKS):
        ends = frozenset({row["src_rank"], row["dst_rank"]})
        links.append(Link(**row, blamed=(row["job"], ends) in blamed))
    return sorted(links, key=lambda link: not link.blamed)
