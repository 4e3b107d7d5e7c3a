"""The aggregator's side of watching, in process and on a clock that the test holds."""

import asyncio
import json
import subprocess

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from msprof_agent.aggregator.metrics import GAUGES, Metrics
from msprof_agent.aggregator.watching import delivery
from msprof_agent.aggregator.watching.delivery import AlertQueue, NotDelivered, to_webhook
from msprof_agent.aggregator.watching.service import Watching
from msprof_agent.disk.files import Disk
from msprof_agent.errors import Error
from msprof_agent.mqtt import Message
from msprof_agent.protocol.alerts import Alert, CaptureFinding
from msprof_agent.settings import AggregatorSettings
from tests.support.needs import PROJECT, program
from tests.support.watched import LAUNCHED_AT, by_node, hung_by_rank_2, moving

ALERT = Alert(id="hang-1", kind="hang", job="j", summary="it hangs", fired_at=1)


class StandInCaptures:
    def __init__(self, refusal=None):
        self.started = []
        self.refusal = refusal

    async def start(self, name, job, others, seconds):
        if self.refusal:
            raise Error(self.refusal)
        self.started.append((name, job.nodes, seconds))

    async def findings(self, name):
        return [CaptureFinding("slow_rank", [3], ["n1"], "rank 3 is slow", "kernels", 0.4)]


class Head:
    """The service without its broker."""

    def __init__(self, folder, captures=None, **settings):
        self.now = LAUNCHED_AT
        self.seq = 0
        self.captures = captures or StandInCaptures()
        self._settings = AggregatorSettings(store=folder, **settings)
        self.restart()

    def restart(self):
        self.watching = Watching(self._settings, Disk(self._settings.store), self.captures, lambda: self.now)

    async def show(self, reports, seconds=5, looks=2):
        for _ in range(looks):
            self.now += seconds
            for node, report in by_node(reports).items():
                self.watching.hear(Message(f"msprof/jobs/{node}", msgspec.json.encode(report)))
            await self.watching.judge()
            await asyncio.sleep(0)
        return self.watching.watcher.book.newest_first()

    async def train(self, minutes, rate):
        for _ in range(minutes):
            self.seq += 60 * rate
            alerts = await self.show(moving(self.seq), seconds=60, looks=1)
        return alerts


async def test_an_alert_and_its_undelivered_change_survive_a_restart_and_are_not_raised_twice(tmp_path):
    head = Head(tmp_path, alert_webhook="http://127.0.0.1/never-called")
    alerts = await head.show(hung_by_rank_2())
    head.restart()
    assert await head.show(hung_by_rank_2(), looks=5) == alerts
    assert {outbox.channel: list(outbox.queue) for outbox in head.watching.outboxes} == {
        "mqtt": alerts,
        "webhook": alerts,
    }


def test_alerts_of_a_later_release_are_refused_untouched(tmp_path):
    (tmp_path / "alerts.json").write_text('{"version": 2, "cases": "new"}')
    with pytest.raises(Error, match=r"alerts format 2.*upgrade"):
        Head(tmp_path)
    assert (tmp_path / "alerts.json").read_text() == '{"version": 2, "cases": "new"}'


async def test_alerts_saved_in_format_1_still_open_and_go_on(tmp_path):
    (tmp_path / "alerts.json").write_bytes((PROJECT / "tests/data/alerts-1/alerts.json").read_bytes())
    head = Head(tmp_path)
    assert [(alert.state, alert.ranks) for alert in await head.show(hung_by_rank_2())] == [("firing", [2])]
    assert [alert.state for alert in await head.show(moving(9))] == ["resolved"]


async def test_an_alert_that_cannot_be_saved_is_delivered_and_saved_later(tmp_path):
    head = Head(tmp_path)
    (tmp_path / ".alerts.json.new").mkdir()
    alerts = await head.show(hung_by_rank_2())
    assert list(head.watching.outboxes[0].queue) == alerts
    (tmp_path / ".alerts.json.new").rmdir()
    await head.show(hung_by_rank_2())
    assert len(json.loads((tmp_path / "alerts.json").read_text())["cases"]) == 1


async def test_junk_and_other_topics_are_ignored(tmp_path):
    head = Head(tmp_path)
    good = msgspec.json.encode(by_node(moving(1))["n0"])
    for message in [
        Message("msprof/jobs/n0", b"junk"),
        Message("msprof/jobs/n0", good.replace(b'"rank":0', b'"rank":-1')),
        Message("msprof/jobs/n0", good, retained=True),
        Message("msprof/jobs/..", good),
        Message("msprof/status/n0", good),
    ]:
        head.watching.hear(message)
    await head.watching.judge()
    assert not head.watching.watcher.jobs()


async def test_a_slowdown_starts_one_capture_and_the_cool_down_outlasts_a_restart(tmp_path):
    head = Head(tmp_path, slowdown_capture=True)
    await head.train(21, rate=10)
    [first] = await head.train(12, rate=5)
    assert head.captures.started == [(first.id, ["n0", "n1"], 60)]
    assert (first.capture, first.capture_stage, first.ranks, first.cost_share) == (
        first.id,
        "analysed",
        [3],
        0.4,
    )
    head.restart()
    await head.train(26, rate=10)
    second, _ = await head.train(12, rate=5)
    assert (len(head.captures.started), second.capture, "cool-down" in second.summary) == (1, None, True)


@pytest.mark.parametrize(
    ("allowed", "ending"), [(False, "usual rate"), (True, "could start: n0: device busy")]
)
async def test_a_slowdown_without_a_capture_names_nobody(tmp_path, allowed, ending):
    head = Head(tmp_path, StandInCaptures("n0: device busy"), slowdown_capture=allowed)
    await head.train(21, rate=10)
    [alert] = await head.train(12, rate=5)
    assert (alert.capture, alert.ranks, alert.summary.endswith(ending)) == (None, [], True)


async def delivered_to(answers):
    """Deliver an alert to a webhook that answers so. Return its requests, the pauses and the drops."""
    requests = []
    pauses = []

    async def hook(request):
        requests.append((request.headers["Authorization"], (await request.json())["id"]))
        return web.Response(status=answers[len(requests) - 1], headers={"Location": "/"})

    async def sleep(seconds):
        pauses.append(seconds)

    app = web.Application()
    app.router.add_post("/", hook)
    async with TestServer(app, host="127.0.0.1") as server:
        outbox = AlertQueue("webhook", to_webhook(str(server.make_url("/")), "secret"), [ALERT])
        await outbox.deliver_first(sleep)
    assert not outbox.queue
    return requests, pauses, outbox.dropped


async def test_a_webhook_is_tried_again_after_growing_pauses():
    assert await delivered_to([500, 429, 503, 204]) == ([("Bearer secret", "hang-1")] * 4, [0.5, 1, 2], 0)


@pytest.mark.parametrize("answer", [307, 404])
async def test_a_webhook_that_rejects_or_redirects_is_not_tried_again(answer):
    assert await delivered_to([answer]) == ([("Bearer secret", "hang-1")], [], 1)


async def test_a_change_is_given_up_after_an_hour_and_the_queue_is_bounded():
    pauses = []

    async def fail(alert):
        raise NotDelivered("down")

    async def sleep(seconds):
        pauses.append(seconds)

    outbox = AlertQueue("webhook", fail, [])
    outbox.add(msgspec.structs.replace(ALERT, revision=n) for n in range(delivery.MAX_UNDELIVERED + 2))
    await outbox.deliver_first(sleep)
    assert (max(pauses), round(sum(pauses) / 60)) == (30, 60)
    assert (outbox.queue[0].revision, outbox.dropped) == (3, 3)


async def test_the_series_pass_promtool_and_are_those_that_the_rules_are_tested_on(tmp_path):
    head = Head(tmp_path)
    await head.show(hung_by_rank_2())
    text = Metrics([], {}, dict.fromkeys(GAUGES, 0), head.watching.series()).render().decode()
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)
    for line in [
        'msprof_alert_firing{job_name="4-ranks@head",kind="hang",nodes="n1",ranks="2"} 1.0',
        'msprof_job_ranks{job_name="4-ranks@head",state="live"} 4.0',
        'msprof_job_still_seconds{job_name="4-ranks@head"} 100.0',
        'msprof_alerts_undelivered{channel="mqtt"} 1.0',
    ]:
        assert line in text.splitlines()


def test_promtool_passes_the_shipped_rules():
    tests = PROJECT / "config/prometheus/rules.test.yml"
    assert subprocess.run([program("promtool"), "test", "rules", tests]).returncode == 0
