"""The timeline's payloads, held against the public tables and the injected faults."""

import json

import pytest

from msprof_agent.errors import NotFound, UsageError
from msprof_agent.web.timeline.collective import CollectiveChoice
from msprof_agent.web.timeline.picture import MOST_SPANS, PicturePlan, View
from msprof_agent.web.timeline.sheets import Sheet


class Timeline:
    def __init__(self, samples, name, folder):
        self.capture = samples[name]
        self.service = samples.service
        self.folder = folder
        self.outline = json.loads(self.service.outline(name, None))
        self.origin = int(self.outline["origin_ns"])
        self.job = {"job": self.outline["job"], "version": self.outline["version"], "origin_ns": self.origin}

    def picture(self, **changes):
        whole = {"start_ns": 0, "end_ns": self.outline["duration_ns"], "columns": 4000}
        plan = PicturePlan(self.capture.name, View(**self.job | whole | changes))
        files = {key: self.folder / f"{number}.npy" for number, key in enumerate(plan.keys)}
        indexes = self.service.write_sheets(self.capture.name, files)
        return plan.picture({key: Sheet(indexes[key], file) for key, file in files.items()})

    def collective(self, evidence):
        choice = CollectiveChoice(**self.job, group=evidence["group_id"], seq=evidence["seq"])
        return json.loads(self.service.collective(self.capture.name, choice))


@pytest.fixture
def timeline_of(samples, tmp_path):
    return lambda name: Timeline(samples, name, tmp_path)


def length_of(spans):
    return sum(span.end_ns - span.start_ns for span in spans)


def test_real_collectives_stand_where_the_tables_have_them(timeline_of):
    timeline = timeline_of("two-ranks")
    for rank in timeline.picture(ranks="0-1").ranks:
        rows = timeline.capture.rows(
            f"SELECT start_ns, end_ns, seq FROM comm_ops WHERE rank = {rank.rank} ORDER BY start_ns"
        )
        drawn = [
            {"start_ns": timeline.origin + s.start_ns, "end_ns": timeline.origin + s.end_ns, "seq": s.seq}
            for s in rank.communication.spans
        ]
        assert drawn == rows != []


def test_a_narrow_picture_gives_coverage_that_adds_up_to_the_kernels_time(timeline_of):
    timeline = timeline_of("healthy")
    [rank] = timeline.picture(ranks="2", columns=20).ranks
    [kernels_ns] = timeline.capture.column(
        "SELECT sum(end_ns - start_ns)::BIGINT FROM tasks WHERE device_id = 2 AND kind = 'kernel'"
    )
    assert rank.compute.spans == []
    busy_share = sum(rank.compute.coverage) / 255 / 20
    assert busy_share * timeline.outline["duration_ns"] == pytest.approx(kernels_ns, rel=0.01)


def test_many_ranks_in_view_share_one_budget_of_spans(timeline_of, monkeypatch):
    timeline = timeline_of("link")
    listed = sum(len(rank.compute.spans) for rank in timeline.picture(ranks="0-15").ranks)
    assert 1000 < listed <= MOST_SPANS
    monkeypatch.setattr("msprof_agent.web.timeline.picture.MOST_SPANS", 1000)
    ranks = timeline.picture(ranks="0-15").ranks
    assert sum(len(rank.compute.spans) + len(rank.communication.spans) for rank in ranks) <= 1000
    assert all(any(rank.compute.coverage) for rank in ranks)


def test_a_planes_tasks_are_transit_and_wait_as_its_table_counts_them(timeline_of):
    timeline = timeline_of("link")
    picture = timeline.picture(ranks="2", unfolded="2")
    spans = [
        span for lane in picture.ranks[0].details if lane.name.startswith("plane") for span in lane.spans
    ]
    [counted] = timeline.capture.rows(
        "SELECT sum(transit_ns)::BIGINT AS transit, sum(wait_ns)::BIGINT AS wait FROM planes WHERE rank = 2"
    )
    for kind, expected in counted.items():
        drawn = length_of(span for span in spans if picture.labels[span.label].kind == kind)
        assert drawn == pytest.approx(expected, rel=0.01)


def test_a_host_call_lies_one_lane_below_the_call_that_made_it(timeline_of):
    picture = timeline_of("healthy").picture(ranks="0", unfolded="0")
    lanes = picture.ranks[0].details
    assert lanes[0].name.startswith("stream")
    nested = [number for number, lane in enumerate(lanes) if "depth" in lane.name]
    assert nested
    for number in nested:
        outer = lanes[number - 1].spans
        for span in lanes[number].spans:
            assert any(call.start_ns <= span.start_ns and span.end_ns <= call.end_ns for call in outer)


def test_a_hang_lists_the_rank_that_never_came_beside_those_that_wait(timeline_of):
    timeline = timeline_of("hang")
    [finding] = timeline.capture.report()["findings"]
    collective = timeline.collective(finding["evidence"][0])
    states = {member["rank"]: member["state"] for member in collective["members"]}
    assert states == dict.fromkeys(range(8), "open") | {5: "absent"}
    assert collective["last_rank"] is None


def test_the_slow_rank_is_the_last_to_enter_its_evidence(timeline_of):
    timeline = timeline_of("slow")
    [finding] = timeline.capture.report()["findings"]
    assert timeline.collective(finding["evidence"][0])["last_rank"] == 3


def test_a_view_of_nothing_is_empty_and_a_wrong_one_is_refused(timeline_of):
    timeline = timeline_of("healthy")
    [rank] = timeline.picture(ranks="999", unfolded="999").ranks
    assert (rank.compute.spans, rank.details) == ([], [])
    with pytest.raises(UsageError, match="must be after"):
        timeline.picture(end_ns=0)
    with pytest.raises(UsageError, match="at most 128"):
        timeline.picture(unfolded="0-128")
    with pytest.raises(NotFound, match="no collective #7"):
        timeline.collective({"group_id": "1", "seq": 7})
