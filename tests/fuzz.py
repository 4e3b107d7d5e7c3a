"""Coverage-guided fuzzing of the frame, command, socket and record parsers, one after another."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["msprof_agent"]):
    from tests.support.fuzz_targets import SEEDS, TARGETS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=int, default=60, help="for each parser")
parser.add_argument("--target", choices=TARGETS)
parser.add_argument("--corpus", type=Path, help=argparse.SUPPRESS)
given = parser.parse_args()

if given.corpus:
    for number, seed in enumerate(SEEDS[TARGETS[given.target]]):
        (given.corpus / str(number)).write_bytes(seed)
    limits = [
        f"-max_total_time={given.seconds}",
        "-max_len=2048",
        "-timeout=5",
        "-verbosity=0",
        "-print_final_stats=1",
    ]
    atheris.Setup([sys.argv[0], str(given.corpus), *limits], TARGETS[given.target])
    atheris.Fuzz()

for name in [given.target] if given.target else TARGETS:
    print(f"== {name}", flush=True)
    with tempfile.TemporaryDirectory() as corpus:  # The fuzzer ends its process, so each gets its own.
        flags = [f"--seconds={given.seconds}", f"--target={name}", f"--corpus={corpus}"]
        if status := subprocess.run([sys.executable, "-m", "tests.fuzz", *flags]).returncode:
            sys.exit(status)
