"""The list of captures beside every view."""

from msprof_agent.store.layout import Store
from msprof_agent.web.capture_list import CaptureList
from tests.support.cluster import plant
from tests.support.stores import Imported, finished_run, steps


def test_a_settled_capture_is_not_read_again_unless_its_name_is_used_anew(tmp_path, monkeypatch):
    run = finished_run({"Framework.step_info.0.slice_0": steps(3)})
    plant(run, tmp_path / "whole")
    plant({name: data for name, data in run.items() if "end_info" not in name}, tmp_path / "unfinished")
    Imported(tmp_path, tmp_path / "whole", name="old")
    service = Imported(tmp_path, tmp_path / "whole", name="new").service
    captures = CaptureList(Store.open(tmp_path / "store"), service)

    def listed():
        return [(entry.name, entry.state) for entry in captures.newest_first()]

    assert listed() == [("new", "complete"), ("old", "complete")]
    with monkeypatch.context() as patch:
        patch.setattr(service, "status", None)
        assert listed() == [("new", "complete"), ("old", "complete")]
    service.delete("old")
    Imported(tmp_path, tmp_path / "unfinished", name="old")
    assert listed() == [("old", "cut"), ("new", "complete")]
