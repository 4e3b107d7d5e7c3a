"""The aggregator's hold on the timeline's sorted spans."""

import asyncio

from msprof_agent.aggregator import sheet_cache
from msprof_agent.store.layout import Store
from msprof_agent.web.timeline.sheets import SheetKey


class InThisProcess:
    def __init__(self):
        self.calls = 0

    async def apart(self, work):
        self.calls += 1
        return work()


def test_a_sheet_is_made_once_leaves_no_file_and_gives_way_to_newer_ones(samples, monkeypatch):
    [job] = samples["healthy"].column("SELECT job FROM jobs")
    monkeypatch.setattr(sheet_cache, "MOST_SHEETS", 2)
    computing = InThisProcess()
    cache = sheet_cache.SheetCache(Store.open(samples.store), samples.service, computing)

    async def calls_after(*versions):
        for version in versions:
            key = SheetKey("healthy", job, version, origin_ns=0, first_rank=0, is_unfolded=False)
            sheets = await cache.sheets("healthy", [key])
            assert sorted(sheets[key].lanes) == list(range(8))
        return computing.calls

    assert asyncio.run(calls_after("a", "b", "a")) == 2
    assert asyncio.run(calls_after("c", "a")) == 3
    assert asyncio.run(calls_after("b")) == 4
    assert list(samples.store.glob("scratch/*")) == []
