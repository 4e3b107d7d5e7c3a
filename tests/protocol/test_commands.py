"""Reading a command from its payload."""

import json
import struct

import pytest

from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.commands import (
    Command,
    Envelope,
    Resend,
    Type,
    envelope_of,
    parse_command,
    read_payload,
)

ALWAYS = {"model-load", "op-detail"}


def parsed(topic=None, layout="2020", **fields):
    return parse_command(read_payload(json.dumps({"type": "start"} | fields).encode()), layout, topic)


def test_a_bare_start_takes_everything_for_ten_minutes():
    assert parsed("c", devIdList=None) == Command(Type.START, capture="c", switches={"all"}, duration=600)


def test_a_payload_as_an_editor_saves_it_reads_like_a_clean_one():
    fields = read_payload(b'\xef\xbb\xbf{"type": " Resend ",\r\n "capture": "c"}\r\n')
    assert parse_command(fields, "2020") == Resend("c")


@pytest.mark.parametrize(
    ("layout", "switch", "names"),
    [
        ("2020", 0x1000, {"hccl"}),
        ("2021", "0x20", {"hccl"}),
        ("2020", "0x20", {"runtime-api"}),
        ("2021", 0x800, {"task-time"}),
        ("2020", "HCCL, acl_api", {"hccl", "acl-api"}),
    ],
)
def test_switches_are_read_by_name_or_in_the_nodes_layout(layout, switch, names):
    assert parsed(layout=layout, profSwitch=switch).switches == names | ALWAYS


@pytest.mark.parametrize("size", [288, 5424])
def test_a_raw_stop_with_no_switch_and_a_stale_model_stops_whatever_runs(size):
    handle = struct.pack("<QQI64III", 0, 0, 2, 3, 5, *[9] * 62, 17, 2).ljust(size, b"\0")
    assert parse_command(read_payload(handle), "2020") == Command(Type.STOP, devices={3, 5})


def test_a_capture_by_steps_gets_an_hour_unless_it_states_a_duration():
    assert (parsed(steps=5).duration, parsed(steps=5, durationSeconds=9).duration) == (3600, 9)


@pytest.mark.parametrize("moment", [3600, "1970-01-01T01:00:00", "1970-01-01T03:00:00+02:00"])
def test_an_expiry_is_a_number_or_a_time_which_by_default_is_in_utc(moment):
    assert parsed(expiresAt=moment).expires_at == 3600


def test_a_stated_field_outranks_the_config():
    config = {"startCfg": [{"deviceID": 2, "features": [{"name": "training_trace"}]}]}
    command = parsed(config=config, devIdList=[1])
    assert (command.devices, command.switches) == ({1}, {"training-trace"} | ALWAYS)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"type": "begin"}, Code.PARAM_INVALID),
        ({"type": "resend"}, Code.PARAM_INVALID),
        ({"type": "subscribe"}, Code.PARAM_INVALID),
        ({"topic": "a", "capture": "b"}, Code.PARAM_INVALID),
        ({"devIdList": [1, 1]}, Code.PARAM_INVALID),
        ({"devIdList": [1], "devNums": 2}, Code.PARAM_INVALID),
        ({"devIdList": [65]}, Code.DEVICE_INVALID),
        ({"profSwitch": 0}, Code.PARAM_INVALID),
        ({"profSwitch": 1 << 40}, Code.UNSUPPORTED),
        ({"profSwitchHi": 1}, Code.UNSUPPORTED),
        ({"aicoreMetrics": 77}, Code.UNSUPPORTED),
        ({"config": "{"}, Code.CONFIG_INVALID),
    ],
    ids=str,
)
def test_what_is_wrong_is_refused_with_the_profilers_code(fields, code):
    with pytest.raises(Refusal) as refused:
        parsed(**fields)
    assert refused.value.code == code


def test_the_envelope_keeps_each_field_that_is_valid():
    assert envelope_of({"id": 4, "capture": ["c"], "nodes": ["n0"]}) == Envelope(4, None, ["n0"])
