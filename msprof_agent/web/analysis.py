"""The report, with the further tables that only a page has room for."""

import msgspec

from msprof_agent.job.tables import CaptureTables
from msprof_agent.reports.report import Report
from msprof_agent.web.heat import HeatMap, heat_map
from msprof_agent.web.links import Link, measured_links


class Analysis(msgspec.Struct):
    """What the views of steps, communication and operators draw."""

    report: Report
    heat_maps: list[HeatMap]
    """One for each job that has ranks to compare."""
    links: list[Link]


def analysis_of(tables: CaptureTables, report: Report) -> Analysis:
    heat_maps = [heat_map(tables, summary.job) for summary in report.jobs if summary.rank_count > 1]
    return Analysis(
        report,
        [heat for heat in heat_maps if any(row.excess_ns for row in heat.rows)],
        measured_links(tables, report.findings),
    )
