"""Settings, as people write them."""

import re
from pathlib import Path

import msgspec
import pytest

from msprof_agent.errors import UsageError
from msprof_agent.settings import AgentSettings, AggregatorSettings, load
from tests.support.needs import PROJECT


def loaded(tmp_path, content, model=AgentSettings, **flags):
    (tmp_path / "s.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(model, tmp_path / "s.toml", flags)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MSPROF_AGENT_POLL", "2s")
    monkeypatch.setenv("MSPROF_AGENT_NODE", "variable")
    settings = loaded(tmp_path, 'node = "file"\npoll = 1\ndrain = "1m"', node="flag")
    assert (settings.node, settings.poll, settings.drain) == ("flag", 2, 60)


def test_a_file_as_windows_saves_it_reads_like_a_clean_one(tmp_path):
    settings = loaded(
        tmp_path,
        '\ufeffSpool-Limit = " 1 gib "\r\nlog_level = "DEBUG"\r\nwatch = "/a"\r\ndevices = [0, 2]\r\n',
    )
    assert (settings.spool_limit, settings.log_level, settings.watch, settings.devices) == (
        2**30,
        "debug",
        (Path("/a"),),
        {0, 2},
    )


@pytest.mark.parametrize(
    ("model", "content", "message"),
    [
        (AgentSettings, "node = ", r"s\.toml is not valid TOML"),
        (AgentSettings, "node = 'a'".encode("utf-16"), "save it as UTF-8"),
        (AgentSettings, "#" * 2_000_000, "past the limit"),
        (AgentSettings, "poll = 'often'", "poll: 'often' is not a duration"),
        (AgentSettings, "watch = ['/a/prof', '/b/prof']", "a name of its own"),
        (AgentSettings, "broker = 'mqtt://user:secret@host'", "must not hold a user or a password"),
        (AgentSettings, "hook = 'command'", "needs the setting start_command"),
        (AgentSettings, "socket_tcp = '0.0.0.0:9000'", "insecure = true"),
        (AggregatorSettings, "listen = '0.0.0.0:7878'", "node_tokens_file, or insecure = true"),
        (AggregatorSettings, "http = '0.0.0.0:7879'\nhttp_token_file = 't'", "tls_cert"),
    ],
    ids=range(10),
)
def test_a_mistake_names_its_place_and_its_fix(tmp_path, model, content, message):
    with pytest.raises(UsageError, match=message):
        loaded(tmp_path, content, model)


def test_insecure_allows_listening_beyond_loopback(tmp_path):
    assert (
        loaded(tmp_path, "listen = '0.0.0.0:7878'\ninsecure = true", AggregatorSettings).listen.port == 7878
    )


def test_the_reference_lists_every_setting_with_its_default(tmp_path):
    sections = re.split(r"^## ", (PROJECT / "docs/settings.md").read_text(), flags=re.MULTILINE)
    rows = {s.split("\n")[0]: dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", s, re.MULTILINE)) for s in sections}
    for title, model in (("Agent", AgentSettings), ("Aggregator", AggregatorSettings)):
        documented = rows["Both daemons"] | rows[title]
        assert documented.keys() == {field.name for field in msgspec.structs.fields(model)}
        for key, default in documented.items():
            actual = getattr(model(), key)
            if default.startswith("`"):
                stated = getattr(loaded(tmp_path, f"{key} = {default.strip('`')}", model), key)
                assert repr(stated) == repr(actual), key
            else:
                assert (default == "none") == (actual in (None, ())), key
