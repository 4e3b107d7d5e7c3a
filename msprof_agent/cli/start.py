"""`start` begins a capture on the cluster."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.conclusion import exit_status_of_receipts, exit_status_of_verdict
from msprof_agent.cli.output import progress, say, show
from msprof_agent.errors import UsageError
from msprof_agent.protocol.config_json import config_fields
from msprof_agent.protocol.requests import HANG_SECONDS
from msprof_agent.remote import Remote, operator_name
from msprof_agent.reports import status_text, text
from msprof_agent.settings import read_text
from msprof_agent.text import parse_label

_LABEL = options.Parsed("key=value", parse_label)


@click.command("start")
@click.argument("name")
@click.option("--job", metavar="JOB", help="Only this job, by its name in `jobs` or its scheduler's id.")
@click.option("--steps", type=click.IntRange(1), help="Profile this many steps, and then end.")
@click.option("--level", type=click.IntRange(0, 2), help="The profiler's level of detail.  [default: 1]")
@click.option("--memory", is_flag=True, default=None, help="Also record memory.")
@click.option("--shapes", is_flag=True, default=None, help="Also record the shapes of operators' inputs.")
@click.option("--label", "labels", type=_LABEL, multiple=True, help="Kept with the capture; may be repeated.")
@click.option("--nodes", metavar="LIST", help="Such as a,b or npu[01-16].  [default: all online]")
@click.option("--devices", "devIdList", metavar="LIST", help="Such as 0-3,6.  [default: all]")
@click.option(
    "--switch", "profSwitch", metavar="LIST", help="Such as hccl,task-time or 0x1002.  [default: all]"
)
@click.option(
    "--switch-layout", "switchLayout", type=click.Choice(["2020", "2021"]), help="Of a numeric --switch."
)
@click.option("--aicore-metrics", "aicoreMetrics", metavar="NAME", help="Such as PipeUtilization.")
@click.option("--profiling", metavar="LIST", help="Any of cann-host,device,ge-host.  [default: all]")
@click.option("--dump", metavar="LIST", help="Also ship dump files: data, exception.")
@click.option("--model-id", "modelId", type=int, help="Subscribe: the tables show this model alone.")
@click.option(
    "--duration",
    "durationSeconds",
    type=options.DURATION,
    help="Such as 30s.  [default: 10m, or 1h with --steps]",
)
@click.option("--max-records", "maxRecords", type=int, help="Each node stops after this many.")
@click.option("--existing", is_flag=True, help="Also take runs that have already finished.")
@click.option("--config-json", type=options.PATH, metavar="FILE", help="An acl.json, or a startCfg config.")
@click.option("--wait", is_flag=True, help="Wait for the end, then print the verdict and the report.")
@options.as_json
@options.with_server
def command(
    remote: Remote,
    name: str,
    config_json: Path | None,
    labels: Sequence[tuple[str, str]],
    wait: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Start a capture, and print each node's answer.

    \b
    Example:
      msprof-agent start run1 --nodes 'npu[01-16]' --switch hccl --duration 30s --wait
    """
    # The other flags are named after the fields of a command, and overrule those of --config-json.
    fields = _fields_in(config_json) | {key: value for key, value in flags.items() if value is not None}
    fields["labels"] = dict(labels)
    fields["operator"] = operator_name()
    # The profiler calls a start for one model a subscription.
    command_type = "subscribe" if "modelId" in fields else "start"
    progress("waiting for the nodes' answers")
    receipts = remote.command(type=command_type, capture=name, **fields)
    if not (wait and receipts.running):
        show(as_json, receipts, status_text.receipts(receipts, "started"))
        return exit_status_of_receipts(receipts)
    if not as_json:
        say(status_text.receipts(receipts, "started"))
    status = remote.wait(name)
    report = msgspec.json.decode(remote.report(name, HANG_SECONDS))
    show(as_json, report | {"nodes": receipts.nodes}, ["", *text.report(report)])
    # The higher status is the worse one.
    return max(exit_status_of_receipts(receipts), exit_status_of_verdict(status))


def _fields_in(config_json: Path | None) -> dict[str, Any]:
    """Return the fields of a command that the file states, or none if there is no file."""
    if config_json is None:
        return {}
    content = read_text(config_json)
    try:
        return config_fields(content)
    except UsageError as error:
        raise UsageError(f"{config_json}: {error}") from None
