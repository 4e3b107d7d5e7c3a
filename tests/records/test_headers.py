"""Layouts and constants, against what a compiler makes of Huawei's headers."""

import json
import re
import subprocess

from msprof_agent.disk.inspection import inspect_path
from msprof_agent.protocol import switches
from msprof_agent.protocol.codes import Code
from msprof_agent.protocol.commands import HANDLE, read_payload
from msprof_agent.records.enums import TRACE_ID
from tests.support.needs import PROJECT, program, shared
from tests.support.stores import Imported


def compiled(source, folder, *arguments):
    flags = ["-std=c++17", "-w", "-fpermissive", "-I", shared("headers")]
    subprocess.run([program("g++"), *flags, source, "-o", folder / "built"], check=True)
    return subprocess.run([folder / "built", *arguments], check=True, capture_output=True).stdout


def values_of(names, preamble, folder):
    lines = "".join(f'printf("%llu\\n", (unsigned long long){name});' for name in names)
    (folder / "values.cpp").write_text(
        f"#include <cstdio>\n#include <cstdint>\n{preamble}\nint main() {{ {lines} }}"
    )
    return dict(zip(names, map(int, compiled(folder / "values.cpp", folder).split()), strict=True))


def enums_in(header, *names):
    """These headers need a whole CANN to compile, so only their enums are."""
    text = shared(f"headers/{header}").read_text()
    return "\n".join(re.search(rf"enum (class )?{name}\b.*?}};", text, re.DOTALL)[0] for name in names)


def snake(name):
    return re.sub(r"(?<=[a-z])([A-Z]+)", r"_\1", name).lower()


def alike(ours, given):
    """An enum with no name and a hash with no dictionary are shown as their numbers."""
    if isinstance(given, dict):
        return all(alike(ours[key], value) for key, value in given.items())
    if isinstance(given, list):
        return len(ours) == len(given) and all(map(alike, ours, given))
    return ours == given or ours == str(given)


def test_every_field_of_every_struct_is_read_back(tmp_path):
    (tmp_path / "JOB1").mkdir()
    file = tmp_path / "JOB1/Framework.all.0.slice_0"
    lines = compiled(PROJECT / "tests/support/fill_structs.cpp", tmp_path, file).splitlines()
    store, [inspected] = Imported(tmp_path, tmp_path / "JOB1"), inspect_path(file, 100)
    assert (store.status.records, store.status.bad_bytes, len(lines)) == (21, 0, 21)
    for line, shown in zip(lines, inspected.shown, strict=True):
        given = {snake(key): value for key, value in json.loads(line).items()}
        table = given.pop("table")
        [row] = [row for row in store.rows(f"SELECT * FROM {table}") if row.get("name") == given.get("name")]
        for field, value in given.items():
            assert alike(row[field], value), (table, field)
            assert field == "tensor_data" or alike(shown[field], value), (table, field)


def test_the_command_handle_is_laid_out_as_the_compiler_does(tmp_path):
    (tmp_path / "handle.cpp").write_text(
        '#include <cstdio>\n#include "prof_common.h"\n'
        "int main() { MsprofCommandHandle h{11, 12, 2, {3, 4}, 13, 4}; fwrite(&h, sizeof h, 1, stdout); }"
    )
    handle = compiled(tmp_path / "handle.cpp", tmp_path)
    assert len(handle) == HANDLE.size
    expected = {
        "type": 4,
        "profSwitch": 11,
        "profSwitchHi": 12,
        "devNums": 2,
        "devIdList": [3, 4],
        "modelId": 13,
    }
    assert read_payload(handle) == expected


def test_switches_codes_and_metrics_have_the_headers_values(tmp_path):
    header = shared("headers/prof_acl_api.h").read_text()
    renamed = {"aicpu-trace": "aicpu", "aivectorcore-metrics": "aivector-metrics", "hccl-trace": "hccl"}
    macros = [name for name in re.findall(r"#define (PROF_\w+) +0x", header) if not name.endswith("_MASK")]
    codes = re.findall(r"^\s+(PROF_ERROR_\w+)", header, re.MULTILINE)
    metrics = re.findall(r"(PROF_AICORE_\w+) =", header)
    values = values_of([*macros, *codes, *metrics], '#include "prof_acl_api.h"', tmp_path)
    assert len(macros) == 16
    for macro in macros:
        name = macro.removeprefix("PROF_").lower().replace("_", "-")
        named = switches.parse_switches(renamed.get(name, name), "2020")
        assert switches.switch_bits(named, "2020") == values[macro] | values["PROF_MODEL_LOAD"]
        assert switches.parse_switches(values[macro], "2020") == named
    assert {code.label: code.value for code in Code} == {name: values[name] for name in codes}
    assert {switches.parse_metrics(name.removeprefix("PROF_AICORE_")): values[name] for name in metrics} == {
        name: number for number, name in switches.METRICS.items()
    }


def test_ge_masks_and_trace_ids_have_the_headers_values(tmp_path):
    trace_enum = enums_in("kernel_prof_trace_intf.h", "TraceId")
    traced = [f"TraceId::{name}" for name in re.findall(r"^\s*(\w+)(?: = \w+)?,", trace_enum, re.MULTILINE)]
    ge = {"kProfTaskTime": "task-time", "kProfAicpuTrace": "aicpu", "kProfHcclTrace": "hccl"}
    ge |= {"kProfAiCoreMetrics": "aicore-metrics", "kProfTrainingTrace": "training-trace"}
    members = [f"ProfilingType::k{name}" for name in ("CannHost", "Device", "GeHost", "All")]
    members += [f"DumpType::k{name}" for name in ("DataDump", "ExceptionDump", "All")]
    preamble = trace_enum + enums_in("ge_prof.h", "ProfDataTypeConfig")
    preamble += enums_in("built_in_subscriber_definitions.h", "ProfilingType", "DumpType")
    values = values_of([*traced, *ge, *members], preamble, tmp_path)
    assert {values[name]: name.removeprefix("TraceId::") for name in traced} == TRACE_ID
    assert {name: switches.BITS["2020"][ours] for name, ours in ge.items()} == {
        name: values[name] for name in ge
    }
    for names, ours in ((members[:4], switches.PROFILING), (members[4:], switches.DUMP)):
        assert [switches.parse_mask(1 << values[name], ours, "") for name in names[:-1]] == [
            {name} for name in ours
        ]
        assert switches.parse_mask((1 << values[names[-1]]) - 1, ours, "") == set(ours)
