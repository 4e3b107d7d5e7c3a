"""The fixtures that tests in several folders share: quiet logs, and clusters of real processes."""

import tempfile
from pathlib import Path

import pytest
import structlog
import uvloop
from hypothesis import HealthCheck, settings

from tests.support.cluster import Cluster

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def silent_logs():
    """A command that ran in this process during an earlier test may have set a level of its own."""
    structlog.reset_defaults()
    structlog.configure(
        logger_factory=structlog.ReturnLoggerFactory(), processors=[lambda _logger, _level, event: ""]
    )


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


def new_cluster():
    """Yield a cluster, and afterwards fail if a daemon logged a traceback. Sockets need its short path."""
    with tempfile.TemporaryDirectory(prefix="msprof-") as folder, Cluster(Path(folder)) as cluster:
        yield cluster
        logs = {name: cluster.log(name) for name in cluster.processes}
    print(*(f"--- {name}\n{text[-3000:]}" for name, text in logs.items()), sep="\n")
    assert not [name for name, text in logs.items() if "Traceback" in text and not name.startswith("dask")]


@pytest.fixture
def rig():
    """A cluster in which nothing runs yet."""
    yield from new_cluster()


@pytest.fixture(scope="module")
def cluster():
    """Mosquitto, an aggregator, and the agents node0 and node1, shared by a file's tests."""
    for made in new_cluster():
        yield made.up("node0", "node1")
