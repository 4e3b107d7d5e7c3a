"""The lines that tell an operator how a command was answered."""

from msprof_agent.protocol.requests import Receipt, Receipts
from msprof_agent.reports import status_text


def test_equal_receipts_fold_on_a_large_cluster():
    receipts = [Receipt(f"npu{n:02}", "accepted", 0, "", "devices all") for n in range(1, 17) if n != 7]
    receipts.append(Receipt("npu07", "silent", None, None, "it is offline"))
    lines = status_text.receipts(Receipts("c", receipts), "started")
    assert list(lines) == ["npu[01-06,08-16]  started: devices all", "npu07  silent: it is offline"]
