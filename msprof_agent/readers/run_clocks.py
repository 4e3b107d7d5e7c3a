"""The clocks of a run, as its sidecar files tie them to the epoch.

`start_info` holds one moment on both the wall clock and the host's monotonic clock. `host_start.log` holds
one on the monotonic clock and on the host's counter, `cntvct`. A device's folder has such a log too, and a
`dev_start.log` with the device's counter at that same moment.
"""

import os
from fractions import Fraction

from msprof_agent.readers.clocks import NANOSECONDS, Clock, megahertz
from msprof_agent.readers.listed_files import ListedFiles
from msprof_agent.readers.sidecars import NUMBER_LIMIT, Sidecars, as_integer, as_wall_ns, value_at
from msprof_agent.records.streams import PRODUCER_FILE, base_name

_HWTS_MHZ = "100"
"""The rate of a 910's ticks, which runs of 2021 may leave out."""
_STREAMS_OF_A_910 = ("hwts", "DATA_PREPROCESS")
_HOST_LOG = "host_start.log"
_DEVICE_LOG = "dev_start.log"


class RunClocks:
    """Makes the clock for each file of a run. What it must assume is added to the sidecars' doubts."""

    def __init__(self, files: ListedFiles, sidecars: Sidecars) -> None:
        self._files = files
        self._sidecars = sidecars

    def of_host(self, path: str) -> Clock:
        """Return the clock of a file's host stamps. They are monotonic time, or ticks if a rate is stated."""
        producer = self._sidecars.document_at(f"{os.path.dirname(path)}/{PRODUCER_FILE}")
        if producer:
            return Clock(ns=as_integer(producer.get("epoch_offset_ns")) or 0)
        device = self._files.device_of(path)
        epoch_offset = self.epoch_offset(device)
        rate = self._host_rate(device)
        if rate is None:
            return Clock(ns=epoch_offset)
        log = self._sidecars.log(_HOST_LOG, None) or self._sidecars.log(_HOST_LOG, device)
        if not log:
            self._doubt("no host_start.log, so host times count from the host's boot")
            return Clock(mhz=rate.as_integer_ratio(), anchored=False)
        stamp = log.get("cntvct", 0) - log.get("cntvct_diff", 0)
        return Clock(stamp, log.get("clock_monotonic_raw", 0) + epoch_offset, rate.as_integer_ratio())

    def of_device(self, path: str) -> Clock:
        """Return the clock of a file's device ticks."""
        rate = self._device_rate(path)
        if rate is None:
            self._doubt("no hwts_frequency in info.json, so device times are left out")
            return Clock(anchored=False, known=False)
        device = self._files.device_of(path)
        host_log = self._sidecars.log(_HOST_LOG, device)
        device_log = self._sidecars.log(_DEVICE_LOG, device)
        if "clock_monotonic_raw" not in host_log or "cntvct" not in device_log:
            self._doubt("no host_start.log or dev_start.log, so device times count from the device's boot")
            return Clock(mhz=rate.as_integer_ratio(), anchored=False)
        # The device read its counter this long after the host read its clock.
        host_rate = self._host_rate(device) or NANOSECONDS
        delay_ns = int(host_log.get("cntvct_diff", 0) * NANOSECONDS / host_rate) % NUMBER_LIMIT
        moment_ns = host_log["clock_monotonic_raw"] + delay_ns + self.epoch_offset(device)
        return Clock(device_log["cntvct"], moment_ns, rate.as_integer_ratio())

    def epoch_offset(self, device: int | None) -> int:
        """Return what must be added to a monotonic time to count it from the epoch."""
        start = self._sidecars.document("start_info", device)
        wall = as_wall_ns(start.get("collectionTimeBegin"))
        monotonic = as_integer(start.get("clockMonotonicRaw"))
        if wall is None or monotonic is None:
            self._doubt("no start_info, so times are not since the epoch")
            return 0
        return wall - monotonic

    @property
    def work_starts_ns(self) -> int | None:
        """When the profile started, if the host's records can be set against that time."""
        counts_ticks = self._host_rate(None) is not None
        if counts_ticks and not self._sidecars.log(_HOST_LOG, None):
            return None
        start = self._sidecars.own_document("start_info", None)
        if as_integer(start.get("clockMonotonicRaw")) is None:
            return None
        return self._sidecars.started_ns

    def _host_rate(self, device: int | None) -> Fraction | None:
        return megahertz(value_at(self._sidecars.document("info.json", device), "CPU", 0, "Frequency"))

    def _device_rate(self, path: str) -> Fraction | None:
        chip = self._sidecars.chip(self._files.device_of(path))
        rate = megahertz(chip.get("hwts_frequency"))
        if rate is None and base_name(path).startswith(_STREAMS_OF_A_910):
            self._doubt(f"no hwts_frequency in info.json, so the 910's {_HWTS_MHZ} MHz is assumed")
            return megahertz(_HWTS_MHZ)
        return rate

    def _doubt(self, assumption: str) -> None:
        self._sidecars.doubts.add(assumption)
