"""The daemons' settings: what they are, and how they are read from files, variables and flags."""

from msprof_agent.settings.daemons import DEFAULT_SERVER, AgentSettings, AggregatorSettings, Settings
from msprof_agent.settings.files import read_secret, read_text, read_tokens
from msprof_agent.settings.sources import ENVIRONMENT_PREFIX, load

__all__ = [
    "DEFAULT_SERVER",
    "ENVIRONMENT_PREFIX",
    "AgentSettings",
    "AggregatorSettings",
    "Settings",
    "load",
    "read_secret",
    "read_text",
    "read_tokens",
]
