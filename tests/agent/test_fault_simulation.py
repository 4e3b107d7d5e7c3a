"""Seeded schedules of all that can go wrong between a profiler's files and the verdict.

Daemons crash, disks fill or lose power, wires are cut, images are restored and clocks step. Meanwhile the
run is renamed, copied and rewritten, in a folder that two agents may share. `MSPROF_SCHEDULES` sets how many.
"""

import os
import shutil
from collections import Counter

import pytest

from msprof_agent.disk.files import SyncFailed
from msprof_agent.protocol.plan import Plan
from msprof_agent.records.streams import is_record_file, split_generation
from tests.support.fake_disk import Crash
from tests.support.runs import stated_run
from tests.support.stores import steps
from tests.support.world import NAME, World

SCHEDULES = int(os.environ.get("MSPROF_SCHEDULES", 40))
DURATION = 50_000
FAULTS = ["crash", "crash in a write", "full disk", "failed sync", "cut wire", "image", "clock step"]
MOVES = ["rename", "copy", "rewrite", "alter", "age out"]


class Producer:
    """It writes one run in pieces, and does to it what people and programs do."""

    def __init__(self, world, host):
        self.random = world.random
        data = steps(40) + self.random.randbytes(self.random.choice([0, 37])) + steps(20, 40)
        cuts = [0, *sorted(self.random.sample(range(1, len(data)), 2)), len(data)]
        run = stated_run("run", host, slices=[data[cuts[n] : cuts[n + 1]] for n in range(3)])
        self.files = {path.removeprefix("run/"): content for path, content in run.items()}
        self.folder = world.watched / "PROF_1"
        self.has_finished = False
        self.moves = Counter()
        self._allowed = [move for move in MOVES if self.random.random() < 0.25]
        self._writes = self._pieces(self.random.randint(100, 700))

    def act(self):
        if self.random.random() < 0.25:
            self.has_finished = next(self._writes, True)
        elif self._allowed and self.folder.exists() and self.random.random() < 0.05:
            move = self.random.choice(self._allowed)
            if getattr(self, move.replace(" ", "_"))():
                self.moves[move] += 1

    def finish(self):
        for _ in self._writes:
            pass
        self.has_finished = True

    def rename(self):
        self.folder = self.folder.rename(self.folder.with_name(f"moved_{self.moves['rename']}"))
        return True

    def copy(self):
        has_stated = (self.folder / "device_0/data").exists()
        return has_stated and shutil.copytree(self.folder, self.folder.with_name(f"A_{self.moves['copy']}"))

    def rewrite(self):
        """A file is emptied, and some turns later is as it was."""
        if path := self._a_slice():
            content = path.read_bytes()
            path.write_bytes(content[: self.random.randrange(len(content))])
            self._writes = self._restoring(str(path.relative_to(self.folder)), content, self._writes)
            self._allowed = []
        return path

    def alter(self):
        """A byte of a record's padding changes in place."""
        if path := self._a_slice():
            name = str(path.relative_to(self.folder))
            at = self.random.randrange(path.stat().st_size)
            self.files[name] = (
                self.files[name][:at] + bytes([self.files[name][at] ^ 1]) + self.files[name][at + 1 :]
            )
            with path.open("r+b") as file:
                file.write(self.files[name][: at + 1])
        return path

    def age_out(self):
        for done in sorted(self.folder.rglob("*slice_[01].done"))[:1]:
            if done.stat().st_size:
                done.with_suffix("").unlink()
                done.unlink()
                return True
        return False

    def _a_slice(self):
        slices = sorted(path for path in self.folder.rglob("*slice_?") if path.stat().st_size)
        return self.random.choice(slices) if slices else None

    def _restoring(self, name, content, rest):
        yield
        (self.folder / name).write_bytes(content)
        yield from rest

    def _pieces(self, size):
        for name in sorted(self.files, key=lambda name: ("end_info" in name, ".slice_" in name, name)):
            for offset in range(0, len(self.files[name]), size):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (self.folder / name).open("ab") as file:
                    file.write(self.files[name][offset : offset + size])
                yield


class Schedule:
    def __init__(self, world):
        self.world = world
        self.random = world.random
        self.faults = Counter()
        self.producer = Producer(world, self.random.choice([*world.nodes, "a-pod"]))
        self._images = {}

    def run(self):
        world = self.world
        world.store.save_plan(NAME, Plan(world.now, [*world.nodes], named=False, duration=DURATION))
        world.start(durationSeconds=DURATION)
        deadline = world.now + DURATION
        for _ in range(self.random.randint(100, 260) * len(world.nodes)):
            node = self.random.choice(list(world.nodes.values()))
            if self.random.random() < 0.12:
                self._inject(node)
            world.stop() if self.producer.has_finished else self.producer.act()
            self._take_steps(node)
            self._check_verdict()
            if node.capture:
                assert node.capture.saved.deadline - node.clock() == pytest.approx(deadline - world.now)
        for disk in (world.store_disk, *(node.disk for node in world.nodes.values())):
            disk.mend()
        self.producer.finish()
        world.finish()
        world.store_disk.cut_power()
        world.restart_aggregator()
        world.apply(checkpoint=True)
        self._check_the_end()

    def _take_steps(self, node):
        world = self.world
        if self.random.random() < 0.5:
            side = node
            choices = [node.collect, node.collect, node.save, node.sync_spool, node.send, node.hear_acks]
        else:
            side = None
            wire = self.random.choice([node.wire] * 3 + node.lingering)
            choices = [
                lambda: node.deliver(wire, self.random.randint(1, 9)),
                world.sync_journal,
                node.acknowledge,
                lambda: world.apply(checkpoint=self.random.random() < 0.3),
            ]
        for step in self.random.sample(choices, 3):
            try:
                step()
            except (Crash, SyncFailed):
                self._crash(side)
                return

    def _inject(self, node):
        side = self.random.choice([node, None])
        disk = side.disk if side else self.world.store_disk
        fault = self.random.choice(FAULTS)
        self.faults[fault] += 1
        disk.full = fault == "full disk"
        if fault == "crash":
            self._crash(side)
        elif fault == "crash in a write":
            disk.fuse = self.random.randint(1, 6)
        elif fault == "failed sync":
            disk.sync_fails = True
        elif fault == "cut wire":
            node.reconnect()
        elif fault == "clock step":
            node.clock_error += self.random.choice([-3600, 3600])
        elif fault == "image" and node not in self._images:
            self._images[node] = dict(node.disk.durable)
        elif fault == "image" and self.random.random() < 0.3:
            self.faults["restore"] += 1
            node.disk.restore(self._images[node])
            self._crash(node)

    def _crash(self, node):
        """Crash an agent or, given None, the aggregator."""
        disk = node.disk if node else self.world.store_disk
        disk.fuse = None
        disk.sync_fails = False
        if self.random.random() < 0.6:
            self.faults["power cut"] += 1
            disk.cut_power()
        node.restart() if node else self.world.restart_aggregator()

    def _counted(self):
        """The name and content of each slice that would be decoded."""
        found = []
        for node, (_, summary) in self.world.store.nodes(NAME).items():
            repeats = tuple(f"{run.path}/" for run in summary.runs if run.is_repeat)
            for path, content in self.world.stored(node).items():
                is_hidden = f"prof/{path}".startswith(repeats) or f"prof/{path}" in summary.superseded
                if is_record_file(split_generation(path)[0]) and not is_hidden:
                    found.append((path.partition("/")[2], content))
        return sorted(found)

    def _slices(self):
        return sorted((name, data) for name, data in self.producer.files.items() if is_record_file(name))

    def _check_verdict(self):
        if not self.world.store.own_nodes(NAME):
            return
        verdict = self.world.status().verdict
        assert self.producer.has_finished or verdict in ("collecting", "unknown"), (
            f"{verdict} before the stop"
        )
        if verdict == "complete":
            self._check_complete()

    def _check_complete(self):
        counted = self._counted()
        moves = self.producer.moves
        if moves["alter"] and (moves["copy"] or moves["age out"]):
            # The content from before the change then still stands in a copy, or went unseen with its file.
            assert [(name, len(data)) for name, data in counted] == [(n, len(d)) for n, d in self._slices()]
        else:
            assert counted == self._slices(), "complete was said wrongly"

    def _check_the_end(self):
        status = self.world.status()
        moves = self.producer.moves
        # An agent that is restored from an image forgets under which name, or whether, it sent a run.
        forgot_a_name = self.faults["restore"] and (
            moves["rename"] or moves["copy"] or len(self.world.nodes) > 1
        )
        if status.verdict == "complete":
            self._check_complete()
        else:
            assert moves["alter"] or moves["age out"] or forgot_a_name, status.problems
            # An altered run no longer agrees with its copy, which then counts as a run that was cut.
            assert status.verdict == "incomplete" or (moves["alter"] and moves["copy"])
        if not moves["alter"]:
            names = [name for name, _ in self._counted()]
            assert len(names) == len(set(names)), "a slice counts twice"
        if status.verdict == "complete" and not (moves["alter"] or moves["rewrite"]):
            # The agent's running count can miss a record that lies across two slices read out of turn.
            assert status.records == 60


def run_schedule(folder, seed, skipped_sync=None):
    nodes = ("n0", "n1") if seed % 3 == 2 else ("n0",)
    with World(folder / str(seed), seed, spool_limit=[1500, 10**6][seed % 2], nodes=nodes) as world:
        for disk in (world.store_disk, *(node.disk for node in world.nodes.values())):
            disk.skips_sync_of = skipped_sync
        schedule = Schedule(world)
        try:
            schedule.run()
        except BaseException as error:
            raise AssertionError(f"the schedule with seed {seed} failed: {error!r}") from error
        return schedule.faults + schedule.producer.moves + Counter([world.status().verdict])


def test_no_byte_is_lost_or_doubled_and_complete_is_never_said_wrongly(tmp_path):
    events = sum((run_schedule(tmp_path, seed) for seed in range(SCHEDULES)), Counter())
    print(f"{SCHEDULES} schedules: {dict(events)}")
    assert set(events) >= {*FAULTS, *MOVES, "power cut", "restore", "complete"}


@pytest.mark.parametrize("folder", ["/spool/", "/journal/", "/raw/"])
def test_the_simulation_catches_a_removed_sync(tmp_path, folder):
    with pytest.raises(AssertionError, match=r"seed \d+ failed: AssertionError"):
        for seed in range(200):
            run_schedule(tmp_path, seed, skipped_sync=folder)
