"""Each view of a capture, and the report as one file, in Chromium."""

import csv
import json
import re
from contextlib import suppress

import pytest
from playwright.sync_api import Error as BrowserError
from playwright.sync_api import expect

from msprof_agent.simulate.rig import wait_for
from tests.conftest import new_cluster
from tests.support.browser import MARKUP, NARROW_WINDOW, column, downloaded, follow, press

pytestmark = pytest.mark.slow

# It moves the pointer along a line of the window, and returns each thing that the tooltip said.
_SWEEP = """({left, right, y}) => {
    const said = new Set();
    for (let x = left; x < right; x += 5) {
        const event = new PointerEvent("pointermove", { clientX: x, clientY: y, bubbles: true });
        document.elementFromPoint(x, y).dispatchEvent(event);
        const tooltip = document.querySelector("#tooltip:not([hidden])");
        said.add(tooltip ? tooltip.innerText : "");
    }
    return [...said].join("\\n");
}"""


@pytest.fixture(scope="module")
def server(samples):
    samples["healthy"]
    for rig in new_cluster():
        yield rig.up(aggregator={"store": samples.store})


@pytest.fixture
def show(page, server, samples):
    def open_view(name, rest=""):
        samples[name]
        page.goto(f"http://{server.http}/#{name}{rest}")

    return open_view


def painted(page):
    expect(page.locator("#timeline")).to_have_attribute("aria-busy", "false")


def said_along(page, label, share=0.5):
    """Return what the timeline says at the height of a label."""

    def place_when_painted():
        """A label has no place if a repaint replaces it just as it is measured."""
        painted(page)
        return label.bounding_box()

    place = wait_for(place_when_painted, "the label")
    canvas = page.locator(".track canvas").bounding_box()
    line = {"left": canvas["x"] + 1, "right": canvas["x"] + canvas["width"] - 1}
    return page.evaluate(_SWEEP, line | {"y": place["y"] + share * place["height"]})


def rank_label(page, rank):
    return page.locator(f'.row button[name="rank {rank}"]')


def open_evidence(page, number=0):
    page.locator(".finding .leads a").nth(number).click()
    expect(page.locator("#collective strong")).to_be_visible()
    painted(page)


def hold(page, pattern):
    """Keep the matching requests from the server. The answer lets them go."""
    held = []
    page.route(pattern, lambda route: held.append(route))

    def release():
        assert held
        for route in held:
            with suppress(BrowserError):
                route.continue_()

    return release


def point_at_cell(page, chart, x, y):
    columns, rows = map(int, chart.get_attribute("viewBox").split()[2:])
    size = chart.bounding_box()
    chart.hover(position={"x": size["width"] * (x + 0.5) / columns, "y": size["height"] * (y + 0.5) / rows})
    return page.locator("#tooltip")


def shaded_cells(page, shades="[class^=shade]"):
    """Return the outlines of the heat map's cells, each as `M<column> <row>h...`."""
    return "".join(path.get_attribute("d") for path in page.locator(f".heat path{shades}").all())


def dark_columns(page):
    return [int(x) for x in re.findall(r"M(\d+)", shaded_cells(page, "[class^=shade]:not(.shade0)"))]


def test_steps_show_the_finding_its_price_and_its_culprit_in_every_picture(page, show, samples):
    show("slow")
    [finding] = samples["slow"].report()["findings"]
    expect(page.locator(".finding")).to_contain_text(f"{finding['cost_share']:.0%}")
    expect(page.locator("#ranks tr.marked td").first).to_have_text("3")
    expect(page.locator(".axis .marked")).to_have_text(["3", "3"])
    assert set(dark_columns(page)) == {3}
    ranks = page.get_by_role("img", name="Each rank's mean step")
    expect(point_at_cell(page, ranks, 3, 900)).to_contain_text("rank 3 on node0")
    page.get_by_role("img", name="Step time over the capture").click()
    painted(page)
    assert "from=" in page.url


def test_a_healthy_job_has_no_findings_and_an_opportunity_leads_to_its_picture(page, show):
    show("healthy")
    expect(page.locator(".all-clear")).to_have_text("No findings.")
    page.locator(".opportunity", has_text="exposed communication").get_by_role("link").click()
    expect(page.locator("#groups")).to_contain_text("hcom_allReduce_")


def test_the_heat_map_compares_a_rank_with_its_own_stage_and_leaves_noise_pale(page, show):
    show("stages")
    expect(page.locator(".stages .bar")).to_have_count(2)
    assert set(dark_columns(page)) == {21}
    show("two-ranks")
    expect(page.get_by_role("button", name="Enters later")).to_have_attribute("aria-pressed", "true")
    heat = page.get_by_role("img", name="Ranks by steps")
    assert (
        " µs " in point_at_cell(page, heat, 0, 1).inner_text() + point_at_cell(page, heat, 1, 1).inner_text()
    )
    assert not re.search(r"M\d+ 1h", shaded_cells(page))


def test_a_heat_cell_of_several_steps_says_so_and_gives_their_mean(page, show, samples):
    show("long")
    tooltip = point_at_cell(page, page.get_by_role("img", name="Ranks by steps"), 1, 10)
    expect(tooltip).to_contain_text("rank 1, mean of steps")
    [excess_ms] = samples["long"].column(
        "SELECT (avg(compute_ns) FILTER (rank = 1) - avg(compute_ns) FILTER (rank <> 1)) / 1e6 "
        "FROM step_times"
    )
    assert float(re.search(r"([\d.]+) ms more", tooltip.inner_text())[1]) == pytest.approx(
        excess_ms, rel=0.25
    )


def test_the_timeline_zooms_to_one_kernel_unfolds_a_rank_and_joins_a_collective(page, show):
    show("healthy", "/timeline")
    painted(page)
    rank_label(page, 1).click()
    expect(page.locator(".lane").first).to_contain_text("stream")
    assert "on the host" in said_along(page, page.locator(".lane", has_text="thread").first)
    canvas = page.locator(".track canvas")
    canvas.hover()
    for _ in range(5):
        page.keyboard.press("w")
    assert "kernel, " in said_along(page, rank_label(page, 0), 0.25)

    for x in range(5, 900, 40):
        canvas.hover(position={"x": x, "y": 22})
        if "leads-on" in (canvas.get_attribute("class") or ""):
            break
    canvas.click(position={"x": x, "y": 22})
    expect(page.locator("#collective")).to_contain_text("group of ranks 0-7")
    shown = said_along(page, rank_label(page, 0), 0.25)
    page.reload()
    expect(page.locator("#collective")).to_contain_text("entered last")
    assert said_along(page, rank_label(page, 0), 0.25) == shown

    canvas.dblclick(position={"x": 10, "y": 8})
    press(page, "Zoom in")
    assert said_along(page, rank_label(page, 0), 0.25).count("kernel, ") == 1


def test_the_wheel_zooms_a_drag_moves_and_the_culprit_is_marked_without_any_evidence(page, show):
    def window():
        painted(page)
        return [int(re.search(rf"{end}=(\d+)", page.url)[1]) for end in ("from", "to")]

    show("slow", "/timeline")
    expect(page.locator(".row.marked")).to_contain_text("rank 3")
    canvas = page.locator(".track canvas")
    with page.expect_navigation():
        press(page, "Whole capture")
    first, last = window()
    canvas.hover(position={"x": 500, "y": 10})
    with page.expect_navigation():
        page.keyboard.down("Control")
        page.mouse.wheel(0, -300)
    start, end = window()
    assert end - start == pytest.approx((last - first) / 4, abs=2)
    with page.expect_navigation():
        canvas.drag_to(canvas, source_position={"x": 500, "y": 10}, target_position={"x": 400, "y": 10})
    assert window()[0] - start == pytest.approx(
        (end - start) * 100 / canvas.bounding_box()["width"], rel=0.02
    )


def test_a_slow_links_transfer_is_drawn_as_transit(page, show):
    show("link")
    open_evidence(page)
    said = said_along(page, page.locator(".row.marked .lane", has_text="plane 1"))
    lengths = re.findall(r"(data in transit|waiting), ([\d.]+) (ms|µs)\n.*\n.*\nwith rank (?:2|10)\b", said)
    assert max(lengths, key=lambda found: (found[2] == "ms", float(found[1])))[0] == "data in transit"


def test_both_ends_of_a_slow_link_are_marked_in_a_group_of_64(page, show):
    show("wide")
    open_evidence(page)
    for rank in (39, 47):
        expect(page.locator(f'.row.marked button[name="rank {rank}"]')).to_be_in_viewport()
    expect(page.locator(".row.marked")).to_have_count(2)


def test_a_rank_that_never_came_has_a_marked_row_that_says_so(page, show):
    show("hang")
    open_evidence(page)
    expect(page.locator(".row.marked")).to_have_text(re.compile("rank 5.*never entered this collective"))
    assert "never ended" in said_along(page, rank_label(page, 0), 0.7)
    show("missing")
    page.locator(".finding .leads a").first.click()
    expect(page.locator(".row.marked")).to_have_text(re.compile("rank 9.*no data came from this rank"))


def test_communication_shows_groups_by_role_and_marks_only_the_slow_link(page, show):
    show("link", "/communication")
    expect(page.locator("#groups")).to_contain_text("tp")
    assert sorted(column(page, "groups", 1).all_inner_texts()) == ["dp", "tp"]
    assert set(page.locator("#links tr.marked td:nth-child(-n+2)").all_inner_texts()) == {"2", "10"}


def test_operators_say_what_bounds_them_and_memory_has_a_curve(page, show):
    show("real", "/operators")
    expect(column(page, "operators", 7).first).to_contain_text("% busy")
    show("healthy", "/operators")
    page.locator("#peaks").get_by_role("link", name="4").click()
    expect(page.get_by_role("heading", name="Rank 4 over time")).to_be_visible()
    expect(point_at_cell(page, page.get_by_role("img", name="Memory over time"), 150, 900)).to_contain_text(
        "GB"
    )


def test_compare_shows_what_regressed_since_a_baseline(page, show):
    show("slow", "/compare")
    page.get_by_label("Baseline").select_option("healthy")
    expect(page.get_by_role("heading", name="since healthy")).to_be_visible()
    expect(page.locator("#regressions tr", has_text="own time")).to_contain_text("rank 3")
    assert page.url.endswith("#slow/compare?baseline=healthy")


def test_each_job_of_a_capture_has_its_own_steps_and_timeline(page, show):
    show("two-jobs")
    expect(column(page, "ranks", 2)).to_have_text(["b0"] * 4)
    jobs = page.get_by_label("Job", exact=True)
    jobs.select_option(jobs.locator("option:not(:checked)").get_attribute("value"))
    expect(column(page, "ranks", 2)).to_have_text(["a0"] * 2)
    expect(page.locator("#ranks tr.marked")).to_have_count(0)
    page.keyboard.press("2")
    expect(page.locator(".row small")).to_have_text(["a0"] * 2)


def test_a_query_keeps_its_numbers_and_names_and_downloads(page, show):
    show("healthy", "/query")
    editor = page.get_by_label("SQL")
    editor.fill(f"SELECT 9007199254740992 + range AS big, '{MARKUP}' AS name FROM range(2)")
    editor.press("Control+Enter")
    press(page, "big")
    expect(page.locator("#rows td")).to_have_text(["9007199254740993", MARKUP, "9007199254740992", MARKUP])
    with downloaded(page, "Save as CSV").open() as file:
        assert list(csv.reader(file))[:2] == [["big", "name"], ["9007199254740992", MARKUP]]
    assert json.loads(downloaded(page, "Save as JSON").read_text())[1]["big"] == 9007199254740993
    editor.fill("SELECT nonsense")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("nonsense")


def test_tables_sort_and_filter_terms_explain_themselves_and_the_address_holds_it(page, show):
    show("link")
    press(page, "Rank")
    page.keyboard.press("/")
    page.keyboard.type("node1")
    page.reload()
    expect(column(page, "ranks", 1)).to_have_text([str(rank) for rank in range(15, 7, -1)])
    page.locator(".term", has_text="exposed communication").focus()
    expect(page.get_by_role("tooltip")).to_contain_text("a collective ran and no kernel did")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Zoom the timeline")


def test_a_report_says_that_it_loads_and_comes_after_a_failure(page, show):
    release = hold(page, "**/analysis")
    page.route("**/analysis", lambda route: route.abort(), times=1)
    with page.expect_request("**/analysis"):
        show("slow")
    with page.expect_request("**/analysis"):
        expect(page.get_by_role("alert")).to_contain_text("Could not load the report")
    press(page, "Retry")
    expect(page.get_by_role("status")).to_contain_text("Loading the report")
    release()
    expect(page.locator(".finding")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_download_that_gets_no_answer_says_when_and_can_be_put_away(page, show):
    show("healthy", "/collection")
    page.route("**/report.html", lambda route: route.abort())
    page.get_by_text("Download", exact=True).click()
    press(page, "HTML report")
    expect(page.get_by_role("alert")).to_have_text(re.compile(r"At \d\d:.* given up: .* does not answer"))
    press(page, "Dismiss")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_late_answer_lands_nowhere_once_the_user_has_moved_on(page, show):
    release = hold(page, "**/captures/slow/query")
    with page.expect_request("**/query"):
        show("slow", "/query?sql=SELECT+'stale'")
    show("healthy", "/query?sql=SELECT+'fresh'")
    expect(page.locator("#rows td")).to_have_text("fresh")
    release()

    show("slow")
    leads = page.locator(".finding .leads a")
    first, second = (leads.nth(number).inner_text().partition(":")[0] for number in (0, 1))
    release = hold(page, re.compile(f"collective.*seq={first.partition('#')[2]}&"))
    with page.expect_request(re.compile("timeline/collective")):
        leads.first.click()
    page.go_back()
    open_evidence(page, 1)
    release()
    page.keyboard.press("w")
    painted(page)
    expect(page.locator("#collective strong")).to_have_text(second)
    expect(page.get_by_text("stale")).to_have_count(0)


def expect_the_warnings_of_the_damaged_capture(page):
    expect(page.locator("#title")).to_have_text("damaged cut")
    expect(page.get_by_text("4.32 kB could not be decoded")).to_be_visible()
    reason = page.locator("#warnings .notice").first
    expect(reason).to_contain_text("not seen to finish")
    assert "PROF_" not in reason.inner_text()
    reason.locator("summary").click()
    assert "PROF_" in reason.inner_text()


def test_a_cut_capture_gives_its_reason_before_any_path_and_says_what_was_not_decoded(page, show):
    show("damaged")
    expect_the_warnings_of_the_damaged_capture(page)


def test_the_report_file_shows_the_same_needs_no_network_and_has_no_dead_ends(page, show, samples, tmp_path):
    show("damaged")
    finding = page.locator(".finding p").first.inner_text()
    ranks = page.locator("#ranks").inner_text()
    (tmp_path / "report.html").write_bytes(samples.service.html("damaged", 10))
    page.goto("about:blank")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    expect_the_warnings_of_the_damaged_capture(page)
    assert page.locator(".finding p").first.inner_text() == finding
    assert page.locator("#ranks").inner_text() == ranks
    expect(page.locator("#operators")).to_contain_text(MARKUP)
    expect(point_at_cell(page, page.get_by_role("img", name="Ranks by steps"), 3, 2)).to_contain_text(
        "rank 3"
    )
    expect(page.locator("a, img, .leads-on")).to_have_count(0)
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []


def test_in_a_narrow_window_a_click_shows_its_view_at_once(page, show, samples):
    samples["slow"]
    page.set_viewport_size(NARROW_WINDOW)
    show("healthy")
    press(page, "Menu")
    follow(page, "slow complete")
    expect(page.locator("#title")).to_be_in_viewport()
    expect(page.locator(".finding")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= NARROW_WINDOW["width"]
