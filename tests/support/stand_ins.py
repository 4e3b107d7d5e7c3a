"""Programs that behave, from the outside, as the vendor's profilers do by their source.

stand_ins.py msprof MOOD --dynamic=on --pid=N --output=DIR
stand_ins.py dyno MOOD ARGUMENT...
stand_ins.py command MOOD DIR ARGUMENT...
"""

import argparse
import json
import os
import struct
import sys
import time
from pathlib import Path

LIFETIME_SECONDS = 60


def begin_run(folder, name, device=0):
    data = Path(folder, name, f"device_{device}/data")
    data.mkdir(parents=True)
    started = {
        "collectionTimeBegin": str(time.time_ns() // 1000),
        "clockMonotonicRaw": str(time.monotonic_ns()),
    }
    (data.parent / f"start_info.{device}").write_text(json.dumps(started))
    (data / f"Framework.step_info.{device}.slice_0").write_bytes(struct.pack("<HH60x", 0x5A5A, 25) * 5)
    return Path(folder, name)


def end_run(run, device=0):
    (run / f"device_{device}/data/Framework.step_info.{device}.slice_0.done").write_text("filesize:320")
    (run / f"device_{device}/end_info.{device}").write_text("{}")


def msprof(mood, *flags):
    """The worker ends its profile when the client goes, as it does at `stop`."""
    options = dict(flag.split("=") for flag in flags)
    assert options["--dynamic"] == "on"
    pid, run = options["--pid"], None
    refusals = {
        "refusing": "device has not been set up",
        "refusing-9": f"device for pid {pid} has not been set up",
    }
    for line in sys.stdin:
        word = line.strip()
        with Path(options["--output"]).with_name("heard").open("a") as heard:
            print(pid, word, *(flags[3:] if word == "start" else ()), file=heard)
        if run and word in ("stop", "quit"):
            end_run(run)
            run = None
        if word == "quit":
            return
        if mood == "dying":
            sys.exit("cannot connect to the process")
        if mood in refusals:
            print(f"> dynamic profiling {refusals[mood]}......", flush=True)
        elif mood == "willing":
            if word == "start":
                run = begin_run(options["--output"], f"PROF_{pid}_{time.time_ns()}")
            print(f"> dynamic profiling for pid {pid} {word} success......", flush=True)
    time.sleep(LIFETIME_SECONDS)  # The real one spins if its input closes without `quit`.


def dyno(mood, *arguments):
    """It needs --certs-dir, defaults to Level0 and three processes, and exits with 0 whatever it matched."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--certs-dir", required=True)
    parser.add_argument("verb", choices=["nputrace"])
    for required in ("--start-step", "--iterations", "--log-file"):
        parser.add_argument(required, required=True)
    defaults = {"--pids": "0", "--process-limit": "3", "--profiler-level": "Level0"}
    for option, default in (
        defaults | {"--aic-metrics": "AiCoreNone", "--data-simplification": "true"}
    ).items():
        parser.add_argument(option, default=default)
    for flag in ("--profile-memory", "--record-shapes", "--msprof-tx", "--l2-cache"):
        parser.add_argument(flag, action="store_true")
    asked = parser.parse_args(arguments)
    Path(asked.log_file).with_name("heard").write_text(json.dumps(vars(asked)))
    if mood == "busy":
        print('response = {"commandStatus":"ineffective"}')
    elif mood == "jobless":
        print("No processes were matched, please check --job-id or --pids flags")
    else:
        pids = [pid for pid in map(str, range(101, 109)) if asked.pids == "0" or pid in asked.pids.split(",")]
        print(f"Matched {len(pids[: int(asked.process_limit)])} processes")


def command(mood, folder, *arguments):
    if mood == "slow":
        time.sleep(LIFETIME_SECONDS)
    if mood == "dying":
        os.kill(os.getpid(), 9)
    if mood == "refusing":
        sys.exit("no such job")
    end_run(begin_run(folder, "PROF_1"))
    print(json.dumps([*arguments, os.environ["MSPROF_DEVICES"]]))


if __name__ == "__main__":
    {"msprof": msprof, "dyno": dyno, "command": command}[sys.argv[1]](*sys.argv[2:])
