"""A stand-in job of two nodes that writes status files, and records when its hook asks for them."""

import json
import threading
import time

from msprof_agent.simulate.costs import duration_ns
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.run import simulate
from msprof_agent.simulate.status_files import StatusFiles

NODES = ("node0", "node1")
DEVICES = 2
LIFETIME_SECONDS = 200


class StandInJob(threading.Thread):
    """Its pace and its records both come from the simulator's `job`, so that a fault shows in both."""

    def __init__(self, rig):
        super().__init__(daemon=True)
        self.job = Job(nodes=len(NODES), devices=DEVICES, steps=30)
        self.hung_rank = None
        self.profiles = 0
        self._rig = rig
        self._steps_per_second = self._pace()
        self._ending = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._ending.set()
        self.join()

    def agent_settings(self, node):
        start = json.dumps(["touch", str(self._request(node))])
        return {"job_status": self._status_folder(node), "hook": "command", "start_command": start}

    def turn_slow(self, rank, factor):
        self.job = Job(nodes=len(NODES), devices=DEVICES, steps=30, slow_ranks=(SlowRank(rank, factor),))
        self._steps_per_second = self._pace()

    def run(self):
        files = StatusFiles([self._status_folder(node) / "pretrain" for node in NODES], DEVICES)
        began = stepped_at = time.monotonic()
        steps = 0
        while not self._ending.wait(0.2) and stepped_at - began < LIFETIME_SECONDS:
            now = time.monotonic()
            if self.hung_rank is None:
                steps += (now - stepped_at) * self._steps_per_second
            stepped_at = now
            files.write(int(steps), hung_rank=self.hung_rank)
            if all(self._request(node).exists() for node in NODES):
                self._profile()

    def _profile(self):
        for node in NODES:
            self._request(node).unlink()
        simulate(self.job, self._rig.folder / "prof")
        self.profiles += 1

    def _pace(self):
        return self.job.steps / (duration_ns(self.job) / 1e9)

    def _status_folder(self, node):
        return self._rig.folder / "status" / node

    def _request(self, node):
        return self._rig.folder / f"{node}.profile"
