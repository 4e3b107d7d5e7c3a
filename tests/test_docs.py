"""`docs/tables.md` follows from the layout table. To write it again: python -m tests.test_docs"""

import re
import tempfile
from pathlib import Path

from msprof_agent.job.tables import TABLES, CaptureTables
from msprof_agent.protocol.verdict import Plan
from msprof_agent.readers.catalog import record_schemas
from msprof_agent.records.catalog import all_kinds
from msprof_agent.records.layout import Meaning
from msprof_agent.store.layout import Store
from tests.support.needs import PROJECT

PAGE = PROJECT / "docs/tables.md"
MARKER = "<!-- What follows is generated. -->\n"


def described(field):
    shape = f"[{field.length}]" * (field.length > 1)
    notes = [field.meaning.value] * (field.meaning not in (Meaning.NUMBER, Meaning.TENSORS))
    notes += ["enum"] * bool(field.names and field.meaning is Meaning.NUMBER)
    return f"`{field.name}`{shape}@{field.offset}" + "".join(f" ({note})" for note in notes)


def generated():
    lines = ["", "## Columns of the common tables", "", "| Table | Columns |", "| --- | --- |"]
    with tempfile.TemporaryDirectory() as folder:
        (store := Store.open(Path(folder), create=True)).save_plan("c", Plan(0))
        for table in (table for table in TABLES if table not in record_schemas()):
            columns = CaptureTables(store, "c").execute(f"SELECT * FROM {table}").description
            lines.append(f"| `{table}` | {', '.join(f'`{column[0]}`' for column in columns)} |")
    lines += ["", "## A table for each kind of record", ""]
    lines += [
        "| Table | From | Bytes | Holds | Fields, at their offsets |",
        "| --- | --- | --- | --- | --- |",
    ]
    for kind in all_kinds():
        origin = f"level {kind.level}"
        arms = (
            f"**{arm}**: {', '.join(map(described, fields)) or 'none'}" for arm, fields in kind.arms.items()
        )
        fields = ". ".join([", ".join(map(described, kind.fields)), *arms])
        lines.append(f"| `{kind.table}` | {origin} | {kind.size} | {kind.about} | {fields} |")
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


def test_the_tables_page_is_current():
    assert PAGE.read_text() == generated()


def test_links_between_pages_lead_somewhere():
    pages = [PROJECT / "README.md", *PROJECT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert links
    assert not [link for page, link in links if not (page.parent / link).exists()]


if __name__ == "__main__":
    PAGE.write_text(generated())
