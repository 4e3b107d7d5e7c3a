"""The report as one file that needs no server. It holds the page's own modules, and the data for them."""

import base64
import html
import re

import msgspec

from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.web.analysis import Analysis
from msprof_agent.web.files import read_page_file

_ENTRY = "standalone.js"
_STYLE_SHEETS = ("base.css", "report.css")
_IMPORT = re.compile(r'from "\./([\w-]+\.js)";$', re.MULTILINE)
_POLICY = "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'"


class ReportFile(msgspec.Struct):
    """All that the file shows."""

    status: CaptureStatus
    analysis: Analysis


def render_html(content: ReportFile) -> bytes:
    # With no "<" in the data, no name can close its script element.
    data = msgspec.json.encode(content).decode().replace("<", r"\u003c")
    import_map = msgspec.json.encode({"imports": _modules_as_addresses()}).decode()
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{html.escape(content.status.capture)} · msprof-agent report</title>
<style>{"".join(map(read_page_file, _STYLE_SHEETS))}</style>
<script type="application/json" id="data">{data}</script>
<script type="importmap">{import_map}</script>
<script type="module">import "{_ENTRY}";</script>
<body><noscript>This report needs JavaScript.</noscript></body>
</html>
""".encode()


def _modules_as_addresses() -> dict[str, str]:
    """Return the entry and all that it imports, each as a `data:` address under its file's name.

    Such an address has no folder, so `./dom.js` becomes the bare `dom.js`, which the import map resolves.
    """
    addresses: dict[str, str] = {}
    wanted = [_ENTRY]
    while wanted:
        name = wanted.pop()
        source = read_page_file(name)
        bare = _IMPORT.sub(r'from "\1";', source)
        addresses[name] = f"data:text/javascript;base64,{base64.b64encode(bare.encode()).decode()}"
        wanted += (imported for imported in _IMPORT.findall(source) if imported not in addresses)
    return addresses
