"""`docs/tables.md` follows from the declared tables. To write it again: python -m tests.test_docs"""

import re
import tempfile
from pathlib import Path

from msprof_agent.job.tables import TABLES, CaptureTables
from msprof_agent.protocol.verdict import Plan
from msprof_agent.readers.catalog import record_schemas
from msprof_agent.records.catalog import STREAMS, all_kinds
from msprof_agent.records.kinds_2021 import KINDS_2021
from msprof_agent.records.layout import Meaning
from msprof_agent.store.layout import Store
from tests.support.glossary import MEANINGS
from tests.support.needs import PROJECT

PAGE = PROJECT / "docs/tables.md"
MARKER = "<!-- What follows is generated. -->\n"


def described(field):
    shape = f"[{field.length}]" * (field.length > 1)
    notes = [field.meaning.value] * (field.meaning not in (Meaning.NUMBER, Meaning.TENSORS))
    notes += ["enum"] * bool(field.names and field.meaning is Meaning.NUMBER)
    return f"`{field.name}`{shape}@{field.offset}" + "".join(f" ({note})" for note in notes)


def common_tables():
    with tempfile.TemporaryDirectory() as folder:
        store = Store.open(Path(folder), create=True)
        store.save_plan("c", Plan(0))
        tables = CaptureTables(store, "c")
        for table in (table for table in TABLES if table not in record_schemas()):
            columns = [column[0] for column in tables.execute(f"SELECT * FROM {table}").description]
            meaning, meanings = MEANINGS.get(table, ("", {}))
            unexplained = set(columns) - meanings.keys()
            assert not unexplained, f"say in tests/support/glossary.py what {unexplained} of {table} mean"
            yield from ("", f"### `{table}`", "", meaning, "", "| Column | Meaning |", "| --- | --- |")
            yield from (f"| `{column}` | {meanings[column]} |" for column in columns)


def origin(kind):
    """Name where a kind of record comes from: by its tag, or by its stream's pattern less the punctuation."""
    if kind in KINDS_2021:
        return f"tag {kind.level}"
    pattern = next(row.pattern for row in STREAMS if kind in row.kinds)
    name = re.sub(r"\(\(un\)\?aging\\\.\)\?|\\b|[\\^]", "", pattern.replace(r"\d", "N")).rstrip(".")
    return f"`{name}`, kind {kind.sign.value}" if kind.sign else f"`{name}`"


def record_tables():
    yield from (
        "| Table | From | Bytes | Holds | Fields, at their offsets |",
        "| --- | --- | --- | --- | --- |",
    )
    for kind in all_kinds():
        arms = (
            f"**{arm}**: {', '.join(map(described, fields)) or 'none'}" for arm, fields in kind.arms.items()
        )
        fields = ". ".join([", ".join(map(described, kind.fields)), *arms])
        size = f"{kind.least_size} or more" if kind.least_size else kind.size
        if kind.entries:
            fields = f"In entries of {kind.entries.size} bytes from {kind.entries.offset}: {fields}"
        yield f"| `{kind.table}` | {origin(kind)} | {size} | {kind.about} | {fields} |"


def generated():
    lines = ["", "## The common tables", *common_tables(), "", "## A table for each kind of record", ""]
    lines += record_tables()
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


def test_the_tables_page_is_current():
    assert PAGE.read_text() == generated()


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / (path or page.name)
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_between_pages_lead_somewhere():
    pages = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^):]+)\)", page.read_text())]
    assert links
    assert not [link for page, link in links if not leads_somewhere(page, link)]


if __name__ == "__main__":
    PAGE.write_text(generated())
