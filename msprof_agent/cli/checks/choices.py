"""Checks of what the settings choose: the hook, TLS and tokens. None of them needs a connection."""

from msprof_agent.agent.hooks import Hooks
from msprof_agent.cli.checks.results import Unadvisable
from msprof_agent.net import server_tls
from msprof_agent.settings import AgentSettings, AggregatorSettings, read_secret, read_tokens
from msprof_agent.text import count


def has_hook(settings: AgentSettings) -> str:
    Hooks(settings).hook.check()
    if settings.hook == "none":
        raise Unadvisable("none is set, so a start collects only what is profiled already; see docs/hooks.md")
    return settings.hook


def uses_tls(settings: AgentSettings) -> str:
    """Check that an agent reaches every other machine through TLS."""
    addresses = [settings.broker, *settings.aggregator]
    for address in addresses:
        if not (address.tls or address.is_loopback):
            raise Unadvisable(f"{address} is reached without TLS; use mqtts:// and tls://, and set tls_ca")
    if any(address.tls for address in addresses):
        return "on"
    return "not needed on loopback"


def guards_its_ports(settings: AggregatorSettings) -> str:
    """Check that an aggregator's certificate and tokens can be loaded, and that it insists on them."""
    server_tls(settings.tls_cert, settings.tls_key_file)
    read_secret(settings.http_token_file)
    node_tokens = read_tokens(settings.node_tokens_file) if settings.node_tokens_file else {}
    if settings.insecure:
        raise Unadvisable("insecure is set; remove it, and set tls_cert, tls_key_file and both token files")
    guard = "TLS" if settings.tls_cert else "loopback only"
    return f"{guard}, {count(len(node_tokens), 'node token')}"
