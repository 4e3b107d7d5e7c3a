"""When a node's tables are current, and when a pass can resume from them."""

import pytest

from msprof_agent.protocol.ledger import Ledger
from msprof_agent.store.manifest import Manifest, Stamp, is_current


def summary_of(size):
    ledger = Ledger("c", "n", 0)
    ledger.source("file").cover(0, size)
    return ledger.summary()


@pytest.mark.parametrize(
    ("earlier", "later", "resumes"),
    [
        (Stamp(bytes=1), Stamp(bytes=2), True),
        (Stamp(bytes=1), Stamp(bytes=2, closed=True), True),
        (Stamp(bytes=1), Stamp(bytes=1, repairs=1), False),
        (Stamp(bytes=1, closed=True), Stamp(bytes=2, closed=True), False),
        (Stamp(bytes=1, closed=True), Stamp(bytes=1), False),
    ],
    ids=["grown", "closed", "repaired", "grown after its close", "opened again"],
)
def test_a_pass_resumes_only_from_an_open_mirror_that_has_just_grown(earlier, later, resumes):
    assert earlier.leads_to(later) == resumes


def test_tables_are_current_while_the_mirror_holds_what_they_were_made_from():
    manifest = Manifest(stamp=Stamp(bytes=5))
    assert is_current(manifest, summary_of(5))
    assert not is_current(manifest, summary_of(6))


def test_only_a_node_with_no_bytes_needs_no_tables():
    assert is_current(None, summary_of(0))
    assert not is_current(None, summary_of(1))
