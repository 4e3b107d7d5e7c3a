"""Seeded schedules of crashes, power cuts, full disks, failed syncs, cut wires and restored images."""

import os
from collections import Counter

import pytest

from msprof_agent.disk.files import SyncFailed
from tests.support.cluster import write_in_pieces
from tests.support.fake_disk import Crash
from tests.support.stores import finished_run, steps
from tests.support.world import NAME, World

SCHEDULES = int(os.environ.get("MSPROF_SCHEDULES", 1000))


class Schedule:
    def __init__(self, world):
        self.world, self.random, self.faults = world, world.random, Counter()
        data = steps(40) + self.random.randbytes(self.random.choice([0, 37])) + steps(20, 40)
        cuts = [0, *sorted(self.random.sample(range(1, len(data)), 2)), len(data)]
        slices = {f"Framework.step_info.0.slice_{n}": data[cuts[n] : cuts[n + 1]] for n in range(3)}
        self.files = finished_run(slices)
        self._writes = write_in_pieces(self.files, world.watched, self.random.randint(100, 700))
        self._written, self._ages = False, self.random.random() < 0.2
        self._image = None
        self._aged_out = False

    def run(self):
        world = self.world
        world.start()
        agent = [world.collect, world.collect, world.save, world.sync_spool, world.send, world.hear_acks]
        aggregator = [self._deliver, world.sync_journal, world.acknowledge, self._apply]
        for _ in range(self.random.randint(100, 260)):
            if self.random.random() < 0.12:
                self._inject()
            self._produce()
            side = self.random.choice(["agent", "aggregator"])
            for step in self.random.sample(agent if side == "agent" else aggregator, 3):
                try:
                    step()
                except (Crash, SyncFailed):
                    self._crash(side)
            self._check_verdict()
        for disk in (world.agent_disk, world.store_disk):
            disk.fuse, disk.full, disk.sync_fails = None, False, False
        for _ in self._writes:
            pass
        world.finish()
        world.store_disk.cut_power()
        world.restart_aggregator()
        world.apply(checkpoint=True)
        self._check_every_byte()

    def _produce(self):
        if self._written:
            self.world.stop()
        elif self.random.random() < 0.25:
            self._written = next(self._writes, True)
        elif self._ages and self.random.random() < 0.05:
            for done in sorted(self.world.watched.rglob("*slice_[01].done"))[:1]:
                done.with_suffix("").unlink()
                done.unlink()
                self._aged_out = True

    def _deliver(self):
        self.world.deliver(
            self.random.choice([self.world.wire] * 3 + self.world.lingering), self.random.randint(1, 9)
        )

    def _apply(self):
        self.world.apply(checkpoint=self.random.random() < 0.3)

    def _inject(self):
        world, side = self.world, self.random.choice(["agent", "aggregator"])
        disk = world.agent_disk if side == "agent" else world.store_disk
        fault = self.random.choice(
            ["crash", "crash in a write", "full disk", "failed sync", "cut wire", "image"]
        )
        self.faults[fault] += 1
        disk.full = fault == "full disk"
        if fault == "crash":
            self._crash(side)
        elif fault == "crash in a write":
            disk.fuse = self.random.randint(1, 6)
        elif fault == "failed sync":
            disk.sync_fails = True
        elif fault == "cut wire":
            world.reconnect()
        elif fault == "image" and self._image is None:
            self._image = dict(world.agent_disk.durable)
        elif fault == "image" and self.random.random() < 0.3:
            world.agent_disk.restore(self._image)
            self._crash("agent")

    def _crash(self, side):
        disk = self.world.agent_disk if side == "agent" else self.world.store_disk
        disk.fuse, disk.sync_fails = None, False
        if self.random.random() < 0.6:
            self.faults["power cut"] += 1
            disk.cut_power()
        self.world.restart_agent() if side == "agent" else self.world.restart_aggregator()

    def _check_verdict(self):
        verdict = self.world.status().verdict if self.world.store.own_nodes(NAME) else "collecting"
        assert self._written or verdict in ("collecting", "unknown"), f"{verdict} was said before the stop"
        if verdict == "complete":
            assert _slices(self.world.stored()) == _slices(self.files), "complete was said wrongly"

    def _check_every_byte(self):
        status, stored = self.world.status(), self.world.stored()
        if not self._aged_out:
            assert (status.verdict, stored) == ("complete", self.files), status.problems
            assert (status.bytes, status.records) == (sum(map(len, self.files.values())), 60)
        for name, content in _slices(self.files).items():
            if stored.get(name) != content:
                assert status.verdict == "incomplete"
                assert any(".slice_" in (problem.source or "") for problem in status.problems)


def _slices(files):
    return {name: data for name, data in files.items() if name[-1].isdigit() and ".slice_" in name}


def run_schedule(folder, seed, skipped_sync=None):
    with World(folder / str(seed), seed, spool_limit=[1500, 10**6][seed % 2]) as world:
        world.agent_disk.skips_sync_of = world.store_disk.skips_sync_of = skipped_sync
        schedule = Schedule(world)
        try:
            schedule.run()
        except BaseException as error:
            raise AssertionError(f"the schedule with seed {seed} failed: {error!r}") from error
    return schedule.faults


def test_no_byte_is_lost_or_doubled_and_complete_is_never_said_wrongly(tmp_path):
    faults = sum((run_schedule(tmp_path, seed) for seed in range(SCHEDULES)), Counter())
    print(f"{SCHEDULES} schedules: {dict(faults)}")
    assert len(faults) == 7


@pytest.mark.parametrize("folder", ["/spool/", "/journal/", "/raw/"])
def test_the_simulation_catches_a_removed_sync(tmp_path, folder):
    with pytest.raises(AssertionError, match=r"seed \d+ failed: AssertionError"):
        for seed in range(200):
            run_schedule(tmp_path, seed, skipped_sync=folder)
