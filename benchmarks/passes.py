"""What one pass over a live capture costs, early and late. The job is written with no waiting."""

import time
from contextlib import suppress
from statistics import median

from benchmarks.measure import row, scratch
from msprof_agent.logs import configure_logs
from msprof_agent.protocol.ledger import Ledger
from msprof_agent.rank.decoding import decode_and_reduce
from msprof_agent.simulate.job import Job
from msprof_agent.store.layout import Store
from tests.readers.following import simulate_live

WRITES_PER_SECOND = 4
"""The simulator writes about this often in each second of the job's time."""
MEASURED_SECONDS = 10
"""At the end of a measured minute, a pass follows each write for this long."""
SECONDS_BETWEEN_PASSES = 2
"""At other times passes are rarer, to save time."""


class Ended(Exception):
    """The last minute has been measured."""


class GrowingCapture:
    """A store into whose mirror a job writes directly, with a pass after some of the writes."""

    def __init__(self, root, minutes):
        self._store = Store.open(root, create=True)
        self.node = self._store.node("c", "node0")
        self._writes = 0
        self.costs = {minute: [] for minute in minutes}
        """The CPU seconds of each pass at the end of each measured minute."""

    def on_write(self):
        self._writes += 1
        minute, second = divmod(self._writes / WRITES_PER_SECOND, 60)
        minute += 1
        if minute > max(self.costs):
            raise Ended
        if minute in self.costs and second > 60 - MEASURED_SECONDS:
            self.costs[minute].append(self._pass())
        elif second % SECONDS_BETWEEN_PASSES == 0:
            self._pass()

    def _pass(self):
        summary = Ledger("c", "node0", 0).summary()
        summary.total.bytes = self._writes  # Any change marks the tables as behind.
        self._store.disk.save(self.node.summary_file, summary, durable=False)
        began = time.process_time()
        decode_and_reduce(self._store.root, "c", "node0")
        return time.process_time() - began


def run(options):
    configure_logs()
    # Two ranks of the live benchmark's job write as fast as they do there.
    job = Job(nodes=1, steps=10**6, missing_ranks=frozenset(range(2, 8)))
    with scratch() as folder:
        capture = GrowingCapture(folder, (1, options.minutes))
        with suppress(Ended):
            simulate_live(job, capture.node.raw, capture.on_write)
        files = sum(path.is_file() for path in capture.node.raw.rglob("*"))
    early = median(capture.costs[1])
    late = median(capture.costs[options.minutes])
    row(
        f"CPU time of a live pass over two ranks, in minute {options.minutes}, with {files:,} files",
        f"{1000 * late:.0f} ms",
        f"minute 1: {1000 * early:.0f} ms",
        f"{late / early:.2f}x",
        "1.5x at most",
        late <= 1.5 * early,
    )
