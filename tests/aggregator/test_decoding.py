"""The queue of nodes whose tables are behind."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from msprof_agent.aggregator import decoding
from msprof_agent.disk.folders import locked
from msprof_agent.errors import Error
from msprof_agent.service import together
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.importing import import_runs
from msprof_agent.store.layout import Store
from msprof_agent.store.node_folder import NodeFolder
from tests.support.cluster import plant
from tests.support.stores import finished_run, steps


@pytest.fixture
def store(tmp_path):
    """A store with the capture `c`, whose one node has not been decoded."""
    plant(finished_run({"Framework.step_info.0.slice_0": steps(1)}), tmp_path / "prof")
    store = Store.open(tmp_path / "store", create=True)
    import_runs(store, "c", [tmp_path / "prof"], lambda text: None)
    return store


@pytest.fixture
def queue(store, monkeypatch):
    monkeypatch.setattr(decoding, "pool", lambda settings: ThreadPoolExecutor(1))
    return decoding.Decoding(AggregatorSettings(store=store.root), store)


async def run_beside(queue, work):
    recovered = asyncio.Event()
    recovered.set()
    await together(queue.run(recovered), work)


async def test_a_capture_is_settled_only_once_its_search_and_its_passes_have_ended(store, queue):
    queue.request_all("c")
    await run_beside(queue, queue.settled("c"))
    assert not store.node("c", "unknown").is_stale()
    assert queue.changed == {("c", "unknown")}


async def test_no_summary_is_read_on_the_loop(queue, monkeypatch):
    readers = set()
    summary = NodeFolder.summary
    monkeypatch.setattr(
        NodeFolder, "summary", lambda self: readers.add(threading.get_ident()) or summary(self)
    )
    queue.request_all("c")
    await run_beside(queue, queue.settled("c"))
    assert readers
    assert threading.get_ident() not in readers


async def test_a_delete_does_not_wait_for_ever_on_a_pass_that_is_stuck(store, queue, monkeypatch):
    monkeypatch.setattr(decoding, "CANCEL_SECONDS", 0.1)

    has_begun = threading.Event()
    decode = decoding.decode_and_reduce
    monkeypatch.setattr(decoding, "decode_and_reduce", lambda *work: has_begun.set() or decode(*work))

    async def cancel():
        with locked(store.node("c", "unknown").path):
            queue.request(("c", "unknown"))
            await asyncio.to_thread(has_begun.wait)
            with pytest.raises(Error, match="still being decoded"):
                await queue.cancel("c")
        await queue.settled("c")

    await run_beside(queue, cancel())
