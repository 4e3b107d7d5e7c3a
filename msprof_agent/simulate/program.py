"""The instructions that a training script gives in a step. Each holds for all ranks of a stage."""

from dataclasses import dataclass

from msprof_agent.arrays import Array
from msprof_agent.simulate.events import COMPUTE_STREAM, Activity, PerRank
from msprof_agent.simulate.groups import Groups

INNER_STREAM = 5
DATA_STREAM = 6
GATHER_STREAM = 7
PIPELINE_STREAM = 8

DATA_LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
GARBAGE_COLLECTION = "gc"


@dataclass(eq=False)
class Compute:
    """Launch a kernel on the compute stream."""

    name: str
    ns: Array
    activity: Activity = Activity.KERNEL


@dataclass(eq=False)
class Collect:
    """Launch a collective, which starts once the kernels launched before it have run."""

    name: str
    groups: Groups
    bytes: PerRank
    """What each rank moves over each of its links."""
    stream: int = COMPUTE_STREAM
    """On any other stream, later kernels run beside it until an `Await`."""


@dataclass(eq=False)
class Await:
    """Make the compute stream wait for a collective. The host does not wait."""

    collective: Collect


@dataclass(eq=False)
class Transfer:
    """Send to the same place in another stage, or receive from it. Later kernels wait for that."""

    peer_stage: int
    sends: bool
    bytes: int
    stream: int = COMPUTE_STREAM


@dataclass(eq=False)
class HostWork:
    """Keep the host busy. The device goes on with what was launched before."""

    name: str
    ns: Array
    after_device: bool = False
    """A host that has such work first waits for its device, so the device idles for all of `ns`."""


@dataclass(eq=False)
class Synchronize:
    """Make the host wait for the compute stream, as reading a tensor's value does."""


Instruction = Compute | Collect | Await | Transfer | HostWork | Synchronize
Program = list[Instruction]
