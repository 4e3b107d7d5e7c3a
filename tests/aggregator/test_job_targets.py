"""`start --job` finds one job's nodes, devices and workers."""

import pytest

from msprof_agent.aggregator.job_targets import fields_by_node, find_job
from msprof_agent.errors import Error
from msprof_agent.protocol.alerts import WatchedJob, WatchedWorker


def job(name, *places, state="running", **scheduler_ids):
    workers = [
        WatchedWorker(rank, node, device, 100 + device, None, "live")
        for rank, (node, device) in enumerate(places)
    ]
    unused = {
        "started_at": 0,
        "still_seconds": 0,
        "rate": None,
        "usual_rate": None,
        "speed": None,
        "notes": [],
    }
    return WatchedJob(
        job=name,
        state=state,
        master_addr="m",
        world_size=len(places),
        nodes=[],
        scheduler_ids=scheduler_ids,
        workers=workers,
        **unused,
    )


LLAMA = job("llama@m", ("n0", 0), ("n1", 4), SLURM_JOB_ID="81442")
QWEN = job("qwen@m", ("n1", 5))
OVER = job("llama@earlier", ("n0", 1), state="ended", SLURM_JOB_ID="81442")


@pytest.mark.parametrize("name", ["llama@m", "llama", "81442"])
def test_a_running_job_is_found_by_its_name_its_folder_or_its_schedulers_id(name):
    assert find_job([OVER, LLAMA, QWEN], name) is LLAMA


def test_an_id_that_two_running_jobs_share_is_refused():
    with pytest.raises(Error, match="several jobs; give one of eval@m, llama@m"):
        find_job([LLAMA, job("eval@m", ("n2", 0), SLURM_JOB_ID="81442")], "81442")


def test_each_node_gets_its_own_devices_and_its_running_neighbours():
    fields = fields_by_node(LLAMA, [OVER, LLAMA, QWEN])
    assert fields == {
        "n0": {"devIdList": [0], "workers": [{"rank": 0, "device": 0, "pid": 100}], "bystanders": []},
        "n1": {
            "devIdList": [4],
            "workers": [{"rank": 1, "device": 4, "pid": 104}],
            "bystanders": [{"rank": 0, "device": 5, "pid": 105}],
        },
    }


def test_a_job_whose_nodes_are_not_known_is_refused():
    with pytest.raises(Error, match="not known on which nodes"):
        fields_by_node(job("shared@m", (None, 0)), [])
