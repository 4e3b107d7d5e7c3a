"""Heavy work keeps to its limits, and to its own lane."""

import asyncio
import os
import time
from functools import partial

import pytest

from msprof_agent.aggregator.computing import MAX_AT_ONCE, Computing
from msprof_agent.errors import Error
from msprof_agent.local import LocalStore
from msprof_agent.settings import AggregatorSettings


def computing(**settings):
    return Computing(LocalStore(AggregatorSettings(**settings)), decoding=None)


async def test_a_report_past_its_time_is_refused_with_the_setting():
    with pytest.raises(Error, match=r"past the limit of 0\.2 s; narrow it, or raise report_time"):
        await computing(report_time=0.2).apart(partial(time.sleep, 60))


async def test_a_report_past_its_memory_is_refused_with_the_setting():
    with pytest.raises(Error, match="raise report_memory"):
        await computing(report_memory=10**6).apart(partial(bytearray, 2 * 10**9))


async def test_a_query_is_answered_while_reports_fill_their_lane(tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    lanes = computing()
    reports = [
        asyncio.ensure_future(lanes.apart(partial(os.open, gate, os.O_RDONLY)))
        for _ in range(2 * MAX_AT_ONCE)
    ]
    await asyncio.sleep(0)
    assert await lanes.query(lambda: 42) == 42
    assert not any(report.done() for report in reports)
    with gate.open("r+b", buffering=0):
        await asyncio.gather(*reports)
