"""Programs that behave, from the outside, as the vendor's profilers are documented to.

stand_ins.py torch CONFIG_DIR
stand_ins.py msprof MOOD --dynamic=on --pid=N --output=DIR
stand_ins.py command MOOD DIR ARGUMENT...
"""

import json
import os
import struct
import sys
import time
from pathlib import Path

LIFETIME_SECONDS = 60


def write_run(folder, name):
    data = Path(folder, name, "device_0/data")
    data.mkdir(parents=True)
    (data.parent / "start_info.0").write_text("{}")
    (data / "Framework.step_info.0.slice_0").write_bytes(struct.pack("<HH60x", 0x5A5A, 25) * 5)
    (data / "Framework.step_info.0.slice_0.done").write_text("filesize:320")
    (data.parent / "end_info.0").write_text("{}")


def torch(folder):
    """It notices a change only by the modification time, in whole seconds."""
    config, seen, ends = Path(folder, "profiler_config.json"), 0, time.monotonic() + LIFETIME_SECONDS
    Path(folder, "log").mkdir(exist_ok=True)
    for step in range(10**6):
        time.sleep(0.1)
        if time.monotonic() > ends:
            return
        if config.exists() and (changed := int(config.stat().st_mtime)) > seen:
            seen, asked = changed, json.loads(config.read_text())
            if asked["start_step"] == -1 and asked["experimental_config"]["profiler_level"] == "Level1":
                time.sleep(1.2)
                with Path(folder, "log/dp_host_1_rank_0.log").open("a") as log:
                    log.write(f"[INFO] Start Dynamic Profiler at {step} step.\n")
                write_run(asked["prof_dir"], f"PROF_{step}")


def msprof(mood, *flags):
    options = dict(flag.split("=") for flag in flags)
    assert options["--dynamic"] == "on"
    for line in sys.stdin:
        with Path(options["--output"]).with_name("heard").open("a") as heard:
            heard.write(f"{options['--pid']} {line}")
        if line == "quit\n":
            return
        if mood == "dying":
            sys.exit("cannot connect to the process")
        if mood == "refusing":
            print("> dynamic profiling device has not been set up......", flush=True)
        elif mood == "willing":
            print(f"> dynamic profiling {line.strip()} success......", flush=True)
            if line == "stop\n":
                write_run(options["--output"], f"PROF_{options['--pid']}")
    time.sleep(LIFETIME_SECONDS)  # The real one spins if its input closes without `quit`.


def command(mood, folder, *arguments):
    if mood == "slow":
        time.sleep(LIFETIME_SECONDS)
    if mood == "dying":
        os.kill(os.getpid(), 9)
    if mood == "refusing":
        sys.exit("no such job")
    write_run(folder, "PROF_1")
    print(json.dumps([*arguments, os.environ["MSPROF_DEVICES"]]))


if __name__ == "__main__":
    {"torch": torch, "msprof": msprof, "command": command}[sys.argv[1]](*sys.argv[2:])
