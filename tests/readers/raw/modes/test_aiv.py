"""Collectives that are one opaque kernel."""

from msprof_agent.arrays import NONE
from msprof_agent.readers.raw.meanings import Meanings
from msprof_agent.readers.raw.modes.aiv import mark_opaque
from tests.readers.raw.recording import rows, table


def test_a_record_is_opaque_by_its_own_name_or_its_calls_and_loses_the_fields_that_were_never_set():
    unset = {"remote_rank": 1, "context_id": 2, "link_type": 3, "transport_type": 4}
    hccl = rows(name=["AivKernel", "hccl_info", "Memcpy"], **unset)
    call_names = rows(name=["Memcpy", "allreduceAivKernel", "Memcpy"])["name"]
    mark_opaque(hccl, call_names, Meanings())
    assert table(hccl, "is_opaque", *unset) == [*[(True, NONE, NONE, NONE, NONE)] * 2, (False, 1, 2, 3, 4)]
