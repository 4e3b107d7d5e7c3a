"""What the paths given to `import` are taken for."""

import pytest

from msprof_agent.disk.inputs import Inputs


@pytest.mark.parametrize("name", ["trace_view.json", "memory_record.CSV"])
def test_a_lone_file_of_an_export_is_not_taken_for_an_archive(tmp_path, name):
    (tmp_path / name).write_text("[]")
    inputs = Inputs()
    inputs.add_all([tmp_path / name])
    [problem] = inputs.left_out
    assert (inputs.archives, problem.cause) == ([], "a file of an export is not read by itself")
    assert problem.fix.startswith("give its folder")
