"""Settings that people already have: the profiler part of `acl.json`, and the `startCfg` sample config.

Output paths in them are ignored, because a command never carries a path.
"""

from typing import Any

import msgspec

from msprof_agent.protocol.codes import Code, Refusal

_ACL_SWITCHES = {"aicpu": "aicpu", "l2": "l2cache", "hccl": "hccl", "msproftx": "msproftx"}
"""The switch for each key of `acl.json`."""
_FEATURES = {
    "op_trace": ["acl-api", "task-time", "aicore-metrics"],
    "task_trace": ["task-trace"],
    "training_trace": ["training-trace"],
    "system_trace": ["all"],
}
"""The switches for each feature of a `startCfg`."""


class _Feature(msgspec.Struct):
    """One kind of trace that a job asks for."""

    name: str


class _Job(msgspec.Struct):
    """One item of a `startCfg` list."""

    features: list[_Feature]
    deviceID: str | int = "all"


def config_fields(config: object) -> dict[str, Any]:
    """Return the command fields that ask for the same as this configuration."""
    try:
        if isinstance(config, str):
            config = msgspec.json.decode(config)
        document = msgspec.convert(config, dict[str, Any])
        if "startCfg" in document:
            return _from_sample(msgspec.convert(document["startCfg"], list[_Job]))
        return _from_acl(msgspec.convert(document.get("profiler", document), dict[str, Any]))
    except (ValueError, RecursionError) as error:
        raise Refusal(Code.CONFIG_INVALID, f"bad profiler JSON: {error}") from None


def _from_acl(profiler: dict[str, Any]) -> dict[str, Any]:
    settings = {
        key.strip().lower(): str(value).strip() for key, value in profiler.items() if value is not None
    }

    def is_on(key: str) -> bool:
        value = settings.get(key, "off").lower()
        if value not in ("on", "off"):
            raise ValueError(f'"{key}" is {value[:40]!r}; write "on" or "off"')
        return value == "on"

    if not is_on("switch"):
        raise ValueError('it needs "switch": "on" in its profiler part, or a "startCfg" list')
    switches = ["acl-api", "task-time", *(switch for key, switch in _ACL_SWITCHES.items() if is_on(key))]
    if metrics := settings.get("aic_metrics"):
        return {"profSwitch": [*switches, "aicore-metrics"], "aicoreMetrics": metrics}
    return {"profSwitch": switches}


def _from_sample(jobs: list[_Job]) -> dict[str, Any]:
    names = {feature.name.strip().lower() for job in jobs for feature in job.features}
    if not names or names - _FEATURES.keys():
        raise ValueError(f"startCfg needs features named {', '.join(_FEATURES)}, and no others")
    devices = [str(job.deviceID).strip().lower() for job in jobs]
    return {
        "profSwitch": sorted({switch for name in names for switch in _FEATURES[name]}),
        "devIdList": "all" if "all" in devices else ",".join(dict.fromkeys(devices)),
    }
