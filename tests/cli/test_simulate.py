"""The flags of `simulate`."""

import json

import pytest
from click.testing import CliRunner

from msprof_agent.cli.simulate import command


def run(folder, flags):
    return CliRunner().invoke(command, ["--out", str(folder), *flags.split()], catch_exceptions=False)


def test_an_a3_has_16_devices_unless_told_otherwise(tmp_path):
    run(tmp_path, "--mode expanded+aicpu --nodes 1 --steps 1 --layers 1")
    assert len(list(tmp_path.rglob("device_*"))) == 16


def test_each_fault_is_priced_under_the_kind_of_its_finding(tmp_path):
    faults = "--slow-host 1:2@1 --slow-loader 2:30 --slow-link 0-2:0.1 --heavy-stage 1:2 --pauses 0.5:50"
    result = run(tmp_path, f"--shape pipeline --devices 2 --steps 2 {faults} --costs --json")
    found = json.loads(result.stdout)["faults"]
    assert [(fault["kind"], fault["ranks"]) for fault in found] == [
        ("slow_rank", [1]),
        ("slow_rank", [2]),
        ("slow_link", [0, 2]),
        ("stage_imbalance", [2, 3]),
        ("pauses", []),
    ]
    assert found[-1]["cost_share"] > 0.03


@pytest.mark.parametrize("flags", ["--slow-rank 1:2:3:4", "--slow-rank 1@x", "--pauses 2", "--layer-ms nan"])
def test_a_malformed_flag_is_named(tmp_path, flags):
    result = run(tmp_path, flags)
    assert result.exit_code == 2
    assert flags.split()[0] in result.stderr
