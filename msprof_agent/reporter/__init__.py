"""What a job can call to report to the agent. It needs only the standard library, and never raises.

`Reporter` sends records to the agent's socket. `report_status` has a `torch.distributed` job watched for
hangs and slowdowns, whatever its back end.
"""

from msprof_agent.reporter.records import Command, Reporter
from msprof_agent.reporter.status import report_status

__all__ = ["Command", "Reporter", "report_status"]
