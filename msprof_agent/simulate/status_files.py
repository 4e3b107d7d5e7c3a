"""A made-up job that shows itself only in torch_npu's status files."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

_MASTER = "node0"
_FIRST_PID = 4_200_000
"""No process has a pid above 4,194,304, so the agent finds none behind these files."""

COLLECTIVES_IN_NODE = 8
"""In each step, a node's ranks run so many collectives together, and then all ranks run one."""


class StatusFiles:
    """The files of one job, which has `devices` ranks in each of `folders`."""

    def __init__(self, folders: Sequence[Path], devices: int) -> None:
        self._devices = devices
        self._began_ms = time.time_ns() // 10**6
        world_size = len(folders) * devices
        self._paths = []
        for rank in range(world_size):
            folder = folders[rank // devices]
            folder.mkdir(parents=True, exist_ok=True)
            place = f"{rank}_{_MASTER}_{rank % devices}_{world_size}"
            self._paths.append(folder / f"torch_hccl_status-{place}_{_FIRST_PID + rank}_{self._began_ms}.log")

    def write(self, steps: int, *, hung_rank: int | None = None, ended: bool = False) -> None:
        """Write every file as it is after so many steps.

        A `hung_rank` never begins the next step. The ranks of its node then wait for it in their own group,
        and all others wait for that node.
        """
        end_ms = self._began_ms
        if ended:
            end_ms = time.time_ns() // 10**6 + 1
        for rank, path in enumerate(self._paths):
            content = {
                "last_comm_op": self._items(rank, steps, hung_rank),
                "is_master": rank == 0,
                "exception_message": "",
                "global_pg_end_time": end_ms,
            }
            path.write_text(json.dumps(content))

    def _items(self, rank: int, steps: int, hung_rank: int | None) -> list[dict[str, object]]:
        node = rank // self._devices
        members = "".join(f"{node * self._devices + device} " for device in range(self._devices))
        in_node = {"pg_id": str(node + 1), "comm_ids": members, "op_type": "ALLGATHER", "status": "end"}
        in_world = {"pg_id": "0", "comm_ids": "all", "op_type": "ALLREDUCE", "status": "end"}
        done = steps * COLLECTIVES_IN_NODE
        if hung_rank is None or rank == hung_rank:
            return [{**in_node, "seq": done}, {**in_world, "seq": steps}]
        if node == hung_rank // self._devices:
            return [{**in_node, "seq": done + 1, "status": "start"}, {**in_world, "seq": steps}]
        return [
            {**in_node, "seq": done + COLLECTIVES_IN_NODE},
            {**in_world, "seq": steps + 1, "status": "start"},
        ]
