"""A thread that behaves, from the outside, as a training process with torch_npu's dynamic profiler does."""

import json
import threading
import time
from pathlib import Path

from tests.support.stand_ins import begin_run, end_run

LIFETIME_SECONDS = 200


class TorchWorker(threading.Thread):
    """It notices a new config only by its time in whole seconds, cannot be stopped, and acts on a request
    only once an earlier profile has ended. `profiles` holds the config of each profile that it began."""

    def __init__(
        self, folder, host, rank=0, pid=4000, device=0, step_seconds=0.02, release="7.2.0", output=None
    ):
        super().__init__(daemon=True)
        self.host, self.rank, self.pid, self.device = host, rank, pid, device
        self.profiles = []
        self._config = Path(folder, "profiler_config.json")
        self._log = Path(folder, "log", f"dp_{host}_{pid}_rank_{rank}.log")
        self._step_seconds, self._release, self._output = step_seconds, release, output
        self._seen = int(time.time())
        self._ending = threading.Event()
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self.say(
            f"Dynamic profiling monitor process poll interval time change to {max(int(step_seconds), 1)}s"
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._ending.set()
        self.join()

    def say(self, message, level="INFO"):
        with self._log.open("a") as log:
            log.write(
                f"2026-01-01 00:00:00,000 [{level}] [{self.pid}] _dynamic_profiler_utils.py: {message}\n"
            )

    def run(self):
        asked, run, steps_left = None, None, 0
        for step in range(1, int(LIFETIME_SECONDS / self._step_seconds)):
            if self._ending.wait(self._step_seconds):
                return
            if steps_left:
                steps_left -= 1
                if not steps_left:
                    end_run(run, self.device)
                    self.say(f"Stop Dynamic Profiler at {step} step.")
            elif asked and asked["start_step"] == -1:
                name = f"PROF_{self.host}_{self.pid}_{step}"
                run = begin_run(self._output or asked["prof_dir"], name, self.device)
                self.profiles.append(asked)
                self.say(f"Start Dynamic Profiler at {step} step.")
                asked, steps_left = None, asked["active"]
            asked = self._poll() or asked

    def _poll(self):
        if not self._config.exists() or (changed := int(self._config.stat().st_mtime)) <= self._seen:
            return None
        self._seen = changed
        asked = json.loads(self._config.read_text())
        if asked["start_step"] < 0 and self._release <= "7.1.0":
            self.say("Start step is not valid, will be reset to 0.")
            asked["start_step"] = 0
        return asked
