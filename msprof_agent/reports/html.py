"""The report as one file that needs no server. It draws with the web page's own views."""

import html
from importlib.resources import files

import msgspec

from msprof_agent.job.tables import CaptureTables
from msprof_agent.reports.report import Report
from msprof_agent.reports.views import timeline

ASSETS = files("msprof_agent.reports") / "assets"
MAX_TIMELINES = 12


def render_html(merged: CaptureTables, report: Report) -> bytes:
    timelines = {f"{group}/{seq}": timeline(merged, group, seq) for group, seq in _worth_showing(report)}
    data = msgspec.json.encode({"report": report, "timelines": timelines}).decode().replace("<", r"\u003c")
    scripts = "\n".join((ASSETS / name).read_text("utf-8") for name in ("dom.js", "charts.js", "report.js"))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>{html.escape(report.capture)}: msprof-agent report</title>
<style>{(ASSETS / "style.css").read_text("utf-8")}</style>
<main id="report"></main>
<script type="application/json" id="data">{data}</script>
<script>{scripts}
showOfflineReport();
</script>
</html>
""".encode()


def _worth_showing(report: Report) -> list[tuple[str, int]]:
    """The findings' evidence, then the collectives with the latest entries."""
    assert report.heat
    heat, wanted = report.heat, [(e.group_id, e.seq) for f in report.findings for e in f.evidence]
    latest = sorted(range(len(heat["late"])), key=heat["late"].__getitem__, reverse=True)[:2000]
    wanted += ((heat["groups"][heat["group"][n]], heat["seq"][n]) for n in latest if heat["late"][n] >= 0)
    return list(dict.fromkeys(wanted))[:MAX_TIMELINES]
