"""Importing into a store in this process."""

import copy
import json
import shutil
import struct

from msgspec.structs import replace

from msprof_agent.job.tables import CaptureTables
from msprof_agent.reports.capture_service import CaptureService
from msprof_agent.settings import AggregatorSettings
from msprof_agent.simulate.run import simulate
from msprof_agent.store.layout import Store


class Imported:
    def __init__(self, folder, *paths, name="c", **settings):
        self.root, self.name = folder / "store", name
        self.service = CaptureService(AggregatorSettings(store=self.root, decode_workers=1, **settings))
        self.result = self.service.import_runs(name, paths)
        self.status = self.service.status(name)

    def copied_to(self, folder):
        """The same capture in a store of its own, which a test may change."""
        copied = copy.copy(self)
        copied.root = shutil.copytree(self.root, folder / "store")
        copied.service = CaptureService(replace(self.service.settings, store=copied.root))
        return copied

    def tables(self):
        return CaptureTables(Store.open(self.root), self.name)

    def rows(self, sql):
        return self.tables().rows(sql)

    def column(self, sql):
        return [next(iter(row.values())) for row in self.rows(sql)]

    def report(self, hang_seconds=10):
        return json.loads(self.service.report(self.name, hang_seconds))

    def causes(self):
        return sorted((finding["kind"], finding["ranks"]) for finding in self.report()["findings"])


def simulated(folder, job, name="c"):
    simulate(job, folder / f"prof-{name}")
    return Imported(folder, folder / f"prof-{name}", name=name)


def step_record(number):
    """A 64-byte record of tag 25, packed with no help from the layout table."""
    return struct.pack("<HHIIIQQIB27x", 0x5A5A, 25, 1, 2, 3, 1000 + number, number, 4, number % 2)


def steps(count, first=0):
    return b"".join(map(step_record, range(first, first + count)))


def finished_run(streams, name="PROF_1", device=0):
    """The files of a run that ended well. `streams` gives each slice's bytes by its name."""
    files = {f"start_info.{device}": b"{}", f"end_info.{device}": b"{}"}
    for stream, data in streams.items():
        files |= {f"data/{stream}": data, f"data/{stream}.done": b"filesize:%d\n" % len(data)}
    return {f"{name}/device_{device}/{path}": data for path, data in files.items()}


def hccl_records(rank, peer, device):
    """One collective in tag 80, packed with no help from the layout table: two planes of two tasks."""

    def record(plane, name, arm):
        return struct.pack("<HHIIId16s64s", 0x5A5A, 80, plane, device, 5 + plane, 1.0, name, arm)

    records = [record(0, b"Flag", struct.pack("<QQII", 7, 99, rank, 1))]
    for plane in (0, 1):
        records.append(
            record(plane, b"Notify Wait", struct.pack("<IQIIIId", 2 * plane, 1, 0, peer, 2, 0, 0.02))
        )
        copy = struct.pack("<IQQQQIIIId", 2 * plane + 1, 0, 0, 4096, 0, 1, peer, 0, 1, 1.0)
        records.append(record(plane, b"Memcpy", copy))
    return b"".join(records)
