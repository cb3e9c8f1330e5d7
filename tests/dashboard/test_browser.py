"""The pages in a real browser, against a real server."""

import csv
import io
import re
import signal

import pytest
from playwright.sync_api import expect

from hedgerow import Client
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.dashboard.backtest_page import backtest_page
from hedgerow.demo import DEMOS, fill
from hedgerow.history.backtest import backtest
from tests.dashboard.chromium import wait_until_drawn

pytestmark = pytest.mark.slow
KEY = "a-key-for-this-test"
ODD_NAMES = ['<img src=x onerror="a()">', "<b>b</b>&lt;", "</script><!--", "=1+1", "@SUM(A1)", "-2", "%{y} $x$"]
PHONE = {"viewport": {"width": 375, "height": 740}, "color_scheme": "dark"}


def forecasts(names=("near", "far"), outcome="outcome", days=28):
    """Each expert misses by its place in the list, from 1, on alternating sides."""
    text = io.StringIO()
    rows = [
        [f"2026-02-{day:02}", *(day + (-1) ** day * (n + 1) for n in range(len(names))), day]
        for day in range(1, days + 1)
    ]
    csv.writer(text).writerows([["time", *names, outcome], *rows])
    return text.getvalue().encode()


def choose(page, content, name="sales 2026.csv"):
    page.set_input_files("#table-file", {"name": name, "mimeType": "text/csv", "buffer": content})


def drop(page, part, name, text):
    script = "([name, text]) => { const d = new DataTransfer(); d.items.add(new File([text], name)); return d }"
    page.dispatch_event(
        f"[data-part={part}] .drop", "drop", {"dataTransfer": page.evaluate_handle(script, [name, text])}
    )


def play(http, path, name, predictions, outcome=None):
    http.post(f"{path}/rounds", json={"id": name, "predictions": predictions}).raise_for_status()
    if outcome is not None:
        http.post(f"{path}/rounds/{name}/outcome", json={"outcome": outcome}).raise_for_status()


def column(page, card):
    return page.locator(f"[data-name={card}]:visible td:first-child .name")


def refusals(page):
    """The statuses that the browser itself has logged as failures."""
    return [page.errors.pop(0).partition("status of ")[2][:3] for _ in list(page.errors)]


@pytest.mark.parametrize("key", [None, KEY])
def test_a_file_becomes_a_live_session(new_server, visit, key):
    server = new_server(api_key=key)
    page = visit(server.url, "/")
    if key:
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
    expect(page.locator("pre")).to_contain_text(f"curl {server.url}/v1/sessions")
    page.get_by_role("link", name="Backtest a file").click()
    page.get_by_text("Options", exact=True).click()
    page.fill("[name=outcome]", "sold")
    page.fill("[name=delay]", "2")
    choose(page, forecasts(outcome="sold"))
    expect(page.locator("[data-name=reading]")).to_contain_text("28 rows in 28 periods")
    page.get_by_role("radio", name="mlpol").check()
    expect(page.locator("[data-shown-by=algorithm]:visible h2").first).to_have_text("mlpol")
    wait_until_drawn(page)
    page.get_by_role("button", name="Create live session").click()
    expect(page.locator("#page h1")).to_have_text("sales-2026")
    wait_until_drawn(page)

    page.go_back()
    expect(page.get_by_role("radio", name="mlpol")).to_be_checked()
    page.get_by_role("button", name="Create live session").click()  # A retry leads to the same session.
    expect(page.locator("#page h1")).to_have_text("sales-2026")

    live = server.http.get("/v1/sessions/sales-2026").json()
    options = {"outcome": "sold", "delay": 2, "algorithm": "mlpol"}
    (tried,) = server.http.post("/v1/backtests", params=options, content=forecasts(outcome="sold")).json()["results"]
    assert (live["algorithm"], live["rounds_settled"]) == ("mlpol", 28)
    assert live["weights"] == pytest.approx(tried["weights"])
    page.get_by_role("link", name="Sessions").click()
    expect(page.locator(".list td")).to_contain_text(["sales-2026", "forecast", "mlpol", "28", "0", "near"])
    assert not any(KEY in url for url in [*page.urls, page.url])


def test_a_wrong_key_is_asked_for_again_and_a_read_key_only_reads(new_server, visit):
    server = new_server(api_key=KEY, read_key="another-key-that-reads")
    assert server.http.get("/dashboard/sessions", headers={"Authorization": ""}).status_code == 401
    page = visit(server.url, "/#/")
    page.get_by_label("API key").fill("a slip")
    page.keyboard.press("Enter")
    expect(page.locator("#unlock")).to_contain_text("did not accept that key")
    page.get_by_label("API key").fill("another-key-that-reads")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Backtest a file").click()
    choose(page, forecasts())
    expect(page.locator("[data-name=reading]")).to_be_visible()
    expect(page.locator(".live")).to_have_count(0)
    server.http.post("/v1/sessions/from-table?id=s&algorithm=mlpol", content=forecasts()).raise_for_status()
    page.goto(f"{server.url}/#/sessions/s")
    page.get_by_role("button", name="Rank the algorithms").click()
    expect(page.locator("#what-if")).to_contain_text("adahedge")
    expect(page.locator("[data-steer] :is(input, button):visible")).to_have_count(0)
    page.get_by_role("button", name="Lock").click()
    expect(page.get_by_label("API key")).to_be_visible()
    expect(page.locator("#page")).to_be_empty()
    assert refusals(page) == ["401"]


def test_a_dropped_bad_file_gets_the_apis_message_and_can_be_mended(server, http, visit):
    content = forecasts(outcome="<i>sold</i>")
    page = visit(server.url, "/#/backtest")
    drop(page, "table", "a.csv", content.decode())
    expect(page.locator("#problem")).to_contain_text("“Outcome”")
    assert "`outcome`" in http.post("/v1/backtests", content=content).json()["detail"]
    expect(page.locator("#problem")).not_to_contain_text("`")
    assert refusals(page) == ["422"]
    page.fill("[name=outcome]", "<i>sold</i>")
    page.keyboard.press("Enter")
    expect(page.locator("[data-name=reading]")).to_contain_text("<i>sold</i>")
    expect(page.locator("#problem")).to_be_hidden()

    choose(page, forecasts(), "another.csv")
    expect(page.locator("#cleared")).to_have_text("The options that were set for a.csv are cleared: outcome.")
    expect(page.locator("[data-name=reading]")).to_contain_text("none given")


def test_a_picture_is_called_no_table(server, visit):
    page = visit(server.url, "/#/backtest")
    choose(page, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "chart.png")
    expect(page.locator("#problem")).to_contain_text("The file is no table")
    expect(page.locator("#problem")).not_to_contain_text("ncoding")
    assert refusals(page) == ["422"]


def test_going_live_leaves_an_existing_session_alone(server, http, visit):
    best = http.post("/v1/backtests", content=forecasts()).json()["results"][0]
    http.post("/v1/sessions", json={"id": "taken-already", **best["spec"]}).raise_for_status()
    page = visit(server.url, "/#/backtest")
    choose(page, forecasts(), "taken-already.csv")
    page.get_by_role("button", name="Create live session").click()
    expect(page.locator(".live")).to_contain_text("Session 'taken-already' already exists")
    assert http.get("/v1/sessions/taken-already").json()["rounds_settled"] == 0
    assert refusals(page) == ["409"]


def test_the_list_is_searched_and_paged(server, create, visit):
    for number in range(55):
        create(id=f"Paged+{number:02}")
    page = visit(server.url, "/")
    page.get_by_label("Search by id").fill("paged+")
    names = page.locator(".list a.name")
    expect(names).to_have_text([f"Paged+{number:02}" for number in range(25)])
    page.locator(".pages a[href*='search=paged']").focus()
    for numbers in (range(25, 50), range(50, 55)):
        page.keyboard.press("Enter")
        expect(names).to_have_text([f"Paged+{number}" for number in numbers])
    names.last.click()
    expect(page.locator(".verdict")).to_contain_text("Nothing to judge yet")
    page.go_back()
    page.get_by_label("Search by id").fill("no such thing")
    expect(page.locator("#page")).to_contain_text("No session matches")


def test_a_session_refreshes_and_keeps_what_the_reader_chose(server, http, create, visit):
    path = create("forecast", ["near", "far"], algorithm="mlpol")
    http.post(f"{path}/history", content=forecasts()).raise_for_status()
    page = visit(server.url, "/#" + path.removeprefix("/v1"))
    expect(column(page, "experts")).to_have_text(["near", "far"])
    page.get_by_role("button", name="Regret").click()
    expect(column(page, "experts")).to_have_text(["far", "near"])
    page.locator("[data-name=regret] .key").get_by_text("far").click()
    lines = page.locator("[data-name=regret] .scatterlayer .trace")
    expect(lines).to_have_count(2)  # The other expert, and the theorem's bound.
    zoomed = page.locator("[data-name=lead] .chart")
    area = zoomed.locator(".nsewdrag")
    area.drag_to(area, source_position={"x": 60, "y": 90}, target_position={"x": 160, "y": 90}, force=True, steps=3)

    play(http, path, "2026-03-01", {"near": 1, "far": 2})
    for day in range(2, 8):
        play(http, path, f"2026-03-0{day}", {"near": 1}, 1)
    expect(page.locator(".notices")).to_contain_text("Silent expert")
    expect(page.locator("[data-name=experts] tr", has_text="far")).to_contain_text("silent")
    expect(page.locator(".tiles")).to_contain_text("6 live, 1 open")
    expect(page.locator("[data-name=open]")).to_contain_text("overdue")
    expect(page.locator("[data-name=weights] .xaxislayer-above")).to_contain_text("Mar")
    expect(column(page, "experts")).to_have_text(["far", "near"])
    expect(page.locator("[data-name=regret]").get_by_role("checkbox", name="far")).not_to_be_checked()
    assert zoomed.evaluate("chart => chart.data[0].x.length") > 28
    assert zoomed.evaluate("chart => chart.layout.xaxis.range[1]") < "2026-02-15"
    area.dblclick(force=True)
    expect(zoomed).not_to_contain_class("zoomed")
    assert x_range(zoomed) == ["2026-02-01", "2026-03-07"]


def test_a_heading_keeps_the_focus_after_sorting_and_after_a_refresh(server, http, create, visit):
    path = create("forecast", ["near", "far"], algorithm="mlpol")
    http.post(f"{path}/history", content=forecasts()).raise_for_status()
    page = visit(server.url, "/#" + path.removeprefix("/v1"))
    heading = page.get_by_role("button", name="Regret")
    heading.press("Enter")
    expect(column(page, "experts")).to_have_text(["far", "near"])
    expect(heading).to_be_focused()
    play(http, path, "2026-03-01", {"near": 1, "far": 2}, 1)
    http.patch(path, json={"tags": ["moved"]}).raise_for_status()
    expect(page.locator("[data-name=changes]")).to_contain_text("Tags: moved")
    expect(heading).to_be_focused()
    page.keyboard.press("Enter")
    expect(column(page, "experts")).to_have_text(["near", "far"])


def test_a_session_is_steered_from_its_page(server, http, create, visit):
    path = create("forecast", ["near", "far"], algorithm="mlpol")
    http.post(f"{path}/history", content=forecasts()).raise_for_status()
    page = visit(server.url, "/#" + path.removeprefix("/v1"))
    page.get_by_role("button", name="Rank the algorithms").click()
    page.get_by_role("radio", name="adahedge").check()
    page.locator("[data-steer=switch]").get_by_label("Reason").fill("<b>It ranks higher</b>")
    page.get_by_role("button", name="Switch").click()
    changes = page.locator("[data-name=changes] td")
    expect(changes).to_contain_text(["Switched from mlpol to adahedge", "<b>It ranks higher</b>"])

    page.get_by_label("Expert", exact=True).fill("neer")
    page.get_by_label("High, in percent").fill("40")
    page.get_by_role("button", name="Set bounds").click()
    expect(page.locator("[data-steer=bounds] [role=alert]")).to_contain_text("neer")
    assert refusals(page) == ["422"]
    page.get_by_label("Expert", exact=True).fill("near")
    page.keyboard.press("Enter")
    expect(changes.first).to_have_text("Bounds: near 0% to 40.0%")
    session = http.get(path).json()
    assert (session["algorithm"], session["bounds"]) == ("adahedge", {"near": [0, 0.4]})

    page.get_by_label("Tags").fill("steered, a&b")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="a&b").click()
    expect(page.locator(".list a.name")).to_have_text([session["id"]])
    page.get_by_label("Order", exact=True).select_option("-lead")
    page.get_by_label("Task", exact=True).select_option("vote")
    expect(page.locator("#page")).to_contain_text("No session matches")


def test_a_panel_goes_live_with_its_file_of_outcomes_and_shows_any_series(server, http, visit):
    levels = {"<i>oslo": 10, "a/b & c": 500}
    rows = [
        (name, cutoff, cutoff + step, size) for name, size in levels.items() for cutoff in range(9) for step in (1, 2)
    ]
    table = "series,cutoff,time,a,b\n" + "".join(
        f"{s},{c},{t},{size + t + 0.5},{size + t - 2}\n" for s, c, t, size in rows
    )
    truth = "series,time,outcome\n" + "".join(
        f"{s},{t},{size + t}\n" for s, size in levels.items() for t in range(1, 9)
    )
    page = visit(server.url, "/#/backtest")
    drop(page, "outcomes", "wrong.csv", "")
    page.get_by_role("button", name="Remove the file of outcomes").click()
    expect(page.locator("[data-part=outcomes]")).not_to_contain_text("wrong.csv")
    drop(page, "outcomes", "truth.csv", truth)
    choose(page, table.encode(), "two-shops.csv")
    for fact in ("as a panel", "truth.csv", "Horizons 1, 2", "Cutoff column cutoff"):
        expect(page.locator("[data-name=reading]")).to_contain_text(fact)
    page.get_by_role("radio", name="a/b & c").check()
    expect(page.locator("[data-name=series]:visible h2")).to_have_text("Forecasts and outcomes of a/b & c")
    page.get_by_role("button", name="Create live session").click()
    for name, size in levels.items():
        page.get_by_role("link", name=name).click()
        expect(page.locator("[data-name=series] h2")).to_have_text(f"Forecasts and outcomes of {name}")
        wait_until_drawn(page)
        outcomes = page.locator("[data-name=series] .chart").evaluate("chart => chart.data.at(-1).y")
        assert outcomes == [*range(size + 1, size + 9), None, None]
    page.get_by_label("Series", exact=True).fill("nowhere")
    page.keyboard.press("Enter")
    expect(page.locator("#page")).to_contain_text("No series has “nowhere” in its name")
    page.get_by_label("Series", exact=True).fill("OSL")
    page.keyboard.press("Enter")
    expect(column(page, "losing")).to_have_text(["<i>oslo"])
    expect(page.locator("[data-name=open]")).to_contain_text("The latest cutoff is 8. 6 rows open, the oldest for 9.")
    expect(page.locator("[data-name=latest] tbody tr").last).to_contain_text("20.50")  # Expert a, for the time 10.
    own = http.get("/v1/sessions/two-shops/weights", params={"series": "<i>oslo", "horizon": 1}).json()["groups"][0]
    shown = page.locator("[data-name=own-weights] td:text-is('a') + td").get_attribute("data-value")
    assert float(shown) == pytest.approx(own["weights"]["a"])

    http.post("/v1/sessions/two-shops/experts", json={"name": "new"}).raise_for_status()
    http.delete("/v1/sessions/two-shops/experts", params={"name": "b"}).raise_for_status()
    expect(page.locator("[data-name=experts] td:first-child")).to_have_text(["a", "new", "bretired"])

    # The next table has outcomes of its own, even though it has the same name.
    page.get_by_role("link", name="Backtest").click()
    choose(page, forecasts(), "two-shops.csv")
    expect(page.locator("#cleared")).to_have_text("The file of outcomes, truth.csv, is removed.")
    expect(page.locator("[data-name=reading]")).to_contain_text("28 rows in 28 periods")


def test_the_bounds_form_lifts_and_drops_nothing_by_accident(server, http, create, visit):
    path = create("forecast", ["near", "far"], algorithm="mlpol")
    play(http, path, "1", {"near": 1}, 1)
    http.patch(path, json={"bounds": {"far": [0.1, 0.4]}}).raise_for_status()
    page = visit(server.url, "/#" + path.removeprefix("/v1"))
    expert, high = page.get_by_label("Expert", exact=True), page.get_by_label("High, in percent")
    alert, in_force = page.locator("[data-steer=bounds] [role=alert]"), page.locator("[data-name=in-force]")
    expert.fill("far")
    expect(high).to_have_attribute("placeholder", "Now 40%")
    expert.press("Enter")
    expect(alert).to_contain_text("or press Lift")
    high.fill("30")
    high.press("Enter")
    expect(in_force).to_contain_text("far 10.0% to 30.0%")
    expert.fill("near")
    high.fill("80")
    high.press("Enter")
    expect(alert).to_contain_text("the next round would be refused")
    assert http.get(path).json()["bounds"] == {"far": [0.1, 0.3]}
    expert.fill("far")
    page.get_by_role("button", name="Lift").click()
    expect(in_force).to_have_count(0)


def test_a_ranking_says_when_it_is_stale_and_a_switch_back_keeps_the_parameters(server, http, create, visit):
    path = create("forecast", ["near", "far"], algorithm="fixed_share", params={"alpha": 0.125})
    http.post(f"{path}/history", content=forecasts()).raise_for_status()
    page = visit(server.url, "/#" + path.removeprefix("/v1"))
    rank, state = page.get_by_role("button", name="Rank the algorithms"), page.locator("#what-if-state")
    for day, algorithm in enumerate(["mlpol", "fixed_share"], 1):
        rank.press("Enter")
        page.get_by_role("radio", name=algorithm).wait_for()
        expect(rank).to_be_focused()
        play(http, path, f"2026-03-0{day}", {"near": 1, "far": 2}, 1)
        expect(state).to_contain_text("has moved on")
        page.get_by_role("radio", name=algorithm).check()
        page.get_by_role("button", name="Switch").click()
        expect(state).to_have_text(f"The session now uses {algorithm}.")
        expect(state).to_be_focused()
        expect(page.locator("#page .title")).to_contain_text(algorithm)
    assert http.get(path).json()["params"]["alpha"] == 0.125


def test_paging_keeps_every_tag_and_back_keeps_the_place(server, create, visit):
    for number in range(32):
        create(id=f"tagged-{number:02}", tags=["one", "two"][: 1 + (number < 28)])
    page = visit(server.url, "/#/?tag=two&tag=one", viewport={"width": 900, "height": 400})
    page.get_by_role("link", name="tagged-20").scroll_into_view_if_needed()
    depth = page.evaluate("scrollY")
    page.get_by_role("link", name="tagged-20").click()
    expect(page.locator("#page h1")).to_have_text("tagged-20")
    page.go_back()
    page.wait_for_function("depth => depth > 0 && scrollY == depth", arg=depth)
    page.get_by_role("link", name="Next page").click()
    expect(page.locator(".list a.name")).to_have_text(["tagged-25", "tagged-26", "tagged-27"])


def test_long_names_fit_a_phone_and_intervals_are_shown(server, http, create, visit):
    names = ["x" * 120, "y" * 120]
    path = create("forecast", names, id="z" * 120, algorithm="mlpol", coverage=0.5, tags=["t" * 60])
    http.post(f"{path}/history", content=forecasts(names)).raise_for_status()
    page = visit(server.url, "/#" + path.removeprefix("/v1"), **PHONE)
    wait_until_drawn(page)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    assert " to " in page.locator("[data-name=latest] tbody tr").first.inner_text()


def x_range(chart):
    return chart.evaluate("chart => chart.layout.xaxis.range.map(end => end.slice(0, 10))")


def test_zoom_and_hidden_lines_outlast_a_change_of_the_experts_that_are_named(server, http, create, visit):
    """Of many experts only a few are named. One that is poor in the table becomes the best by far."""
    names = [f"e{number}" for number in range(10)]
    path = create("forecast", names, algorithm="mlpol")
    http.post(f"{path}/history", content=forecasts(names[::-1])).raise_for_status()
    page = visit(server.url, "/#" + path.removeprefix("/v1"), has_touch=True)
    wait_until_drawn(page)
    card = page.locator("[data-name=regret]")
    chart, key = card.locator(".chart"), card.locator(".key")
    expect(key).not_to_contain_text("e2")
    key.get_by_text("e8").tap()
    card.get_by_role("button", name="Zoom in").tap()
    assert x_range(chart) == ["2026-02-14", "2026-02-28"]
    card.get_by_role("button", name="Earlier").press("Enter")
    assert x_range(chart) == ["2026-02-07", "2026-02-21"]

    for day in (1, 2):
        play(http, path, f"2026-03-0{day}", dict.fromkeys(names, 1000) | {"e2": 0}, 0)
    expect(key).to_contain_text("e2")
    page.wait_for_function("chart => chart.data.some(trace => trace.name == 'e2')", arg=chart.element_handle())
    assert chart.evaluate("chart => chart.data.filter(trace => !trace.visible).map(trace => trace.name)") == ["e8"]
    assert x_range(chart) == ["2026-02-07", "2026-02-21"]
    for _ in range(3):
        card.get_by_role("button", name="Later").press("Enter")
    assert x_range(chart)[1] == "2026-03-02"
    card.get_by_role("button", name="Zoom out").press("Enter")
    card.get_by_role("button", name="Zoom out").press("Enter")
    assert x_range(chart) == ["2026-02-01", "2026-03-02"]


def test_a_page_says_in_view_that_its_server_is_paused(server, http, create, visit):
    path = create("forecast", ["near", "far"], algorithm="mlpol")
    http.post(f"{path}/history", content=forecasts()).raise_for_status()
    page = visit(server.url, "/#" + path.removeprefix("/v1"), lambda page: page.clock.install())
    expect(page.locator("#page .title")).to_contain_text("active just now")
    page.locator("[data-name=latest]").scroll_into_view_if_needed()
    server.process.send_signal(signal.SIGSTOP)
    try:
        with page.expect_request("**/dashboard/sessions/*"):
            page.clock.fast_forward("05:00")
        page.clock.fast_forward(6000)
        expect(page.locator("#problem")).to_contain_text("The server is not answering. This page is from")
        expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
        expect(page.locator("#page .title")).to_contain_text("active 5 minutes ago")
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(page.locator("#problem")).to_be_hidden()


def test_the_pages_keep_to_a_proxys_path_prefix(new_server, visit):
    server = new_server()
    outside = f"{server.url}/tools/hedgerow/"

    def strip_prefix(page):
        page.route(f"{outside}**", lambda r: r.continue_(url=r.request.url.replace(outside, f"{server.url}/")))

    page = visit(outside, "", strip_prefix)
    expect(page.locator("pre")).to_contain_text(f"curl {outside}v1/sessions")
    server.http.post("/v1/sessions", json={"id": "rain", "task": "vote", "experts": ["ann"]}).raise_for_status()
    page.goto(f"{outside}docs")
    page.locator("#operations-sessions-read_session .opblock-summary-control").click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_request(f"{outside}v1/sessions/rain"):
        page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"ann"')


def assert_names_are_text(page):
    wait_until_drawn(page)
    assert sorted(column(page, "experts").all_text_contents()) == sorted(ODD_NAMES)
    card = page.locator("[data-name=regret]:visible")
    assert set(card.locator(".key span").all_text_contents()) - {"Theorem's bound"} == set(ODD_NAMES)
    card.locator(".chart").hover()
    labels = card.locator(".hoverlayer .legendtext", has_not_text="Theorem's bound")
    expect(labels).to_have_count(len(ODD_NAMES))
    assert sorted(text.rpartition(" : ")[0] for text in labels.all_text_contents()) == sorted(ODD_NAMES)
    expect(page.locator("main img, main b, main script")).to_have_count(0)


def test_names_like_html_and_formulas_stay_text(server, http, create, visit):
    path = create("forecast", ODD_NAMES, id="odd-names", algorithm="mlpol")
    http.post(f"{path}/history", content=forecasts(ODD_NAMES)).raise_for_status()
    page = visit(server.url, "/#/?search=odd-names")
    expect(page.locator(".list")).to_contain_text(ODD_NAMES[0])
    page.get_by_role("link", name="odd-names").click()
    assert_names_are_text(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        names = {row["name"] for row in csv.DictReader(file)}
    assert names == {*ODD_NAMES[:3], "'=1+1", "'@SUM(A1)", "'-2", ODD_NAMES[-1]}


def test_a_report_is_one_file_that_needs_no_server(tmp_path, visit):
    table, report = tmp_path / "table.csv", tmp_path / "report.html"
    table.write_bytes(forecasts(ODD_NAMES))
    options = BacktestOptions(algorithm=["mlpol", "ridge"])
    report.write_text(backtest_page(backtest(table, options), table.name), "utf-8")
    page = visit(report.as_uri())
    for algorithm in ("mlpol", "ridge"):
        page.get_by_role("radio", name=algorithm).check()
        expect(page.locator("[data-shown-by=algorithm]:visible h2").first).to_have_text(algorithm)
        assert_names_are_text(page)
    assert page.urls == [report.as_uri()]
    page.get_by_role("radio").last.check()
    page.goto("about:blank")
    page.go_back()
    page.wait_for_function(
        """() => document.querySelector("[data-shown-by]:not([hidden])").dataset.value
            == document.querySelector("[type=radio]:checked").value"""
    )
    expect(page.locator("h1")).to_have_text("Backtest of table.csv")
    expect(page.locator("[data-name=reading]")).to_contain_text("algorithm: mlpol, ridge")

    # This runs after the page's own listener, and so sees what is put on paper.
    page.evaluate(
        """addEventListener("beforeprint", () => (window.printed = [...document.querySelectorAll(".chart")]
            .filter(chart => chart.clientWidth).map(chart => [chart.clientWidth, chart.layout.width])))"""
    )
    page.pdf()
    (widths,) = set(map(tuple, page.evaluate("printed")))
    assert widths[0] == widths[1] < 700  # A4 is 703 pixels wide between its margins.


def test_every_task_is_drawn_within_a_phones_width(server, visit):
    page = visit(server.url, "/", **PHONE)
    with Client(server.url) as client:
        for session in DEMOS:
            fill(client, session)
            page.goto(f"{server.url}/#/sessions/{session}")
            expect(page.locator("#page h1")).to_have_text(session)
            wait_until_drawn(page)
            assert page.locator(".chart").count() >= 3
            assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_hundreds_of_experts_are_mapped(server, http, create, visit, data):
    content = (data / "survey_us_unemployment_now.csv").read_text()
    path = create("forecast", content.partition("\n")[0].split(",")[1:-1])
    http.post(f"{path}/history", content=content).raise_for_status()
    page = visit(server.url, "/#" + path.removeprefix("/v1"))
    wait_until_drawn(page)
    expect(page.locator("[data-name=weights] .ytick text")).to_have_count(16)
    expect(page.locator("[data-name=regret] .key label", has_not_text="Theorem's bound")).to_have_count(7)
    expect(column(page, "experts")).to_have_count(318)


def lines_of(cells):
    """Over how many lines the text of each is spread."""
    script = """cells => cells.map(cell => {
        const text = document.createRange();
        text.selectNodeContents(cell.lastChild);
        return new Set([...text.getClientRects()].map(box => box.top)).size;
    })"""
    return cells.evaluate_all(script)


def test_a_ranking_of_money_shows_every_column_and_whole_names(server, visit):
    page = visit(server.url, "/#/backtest", viewport={"width": 1280, "height": 800})
    page.get_by_text("Options", exact=True).click()
    page.select_option("#backtest [name=task]", "portfolio")
    choose(page, b"a,b\n" + b"1.01,0.98\n0.99,1.03\n" * 20)
    expect(page.get_by_role("columnheader", name="Evidence")).to_be_visible()
    assert page.locator("[data-name=ranking] .scroll").evaluate("table => table.scrollWidth == table.clientWidth")
    assert set(lines_of(page.locator("[data-name=ranking] :is(.choice, .rival)"))) == {1}


def test_a_phone_breaks_no_interval_and_no_short_name(server, visit):
    with Client(server.url) as client:
        for name, cells in (("demo-shop-sales", "latest] .detail"), ("demo-headline-test", "experts] .name")):
            fill(client, name)
            page = visit(server.url, f"/#/sessions/{name}", **PHONE)
            wait_until_drawn(page)
            assert set(lines_of(page.locator(f"[data-name={cells}"))) == {1}


def test_a_retired_expert_makes_no_room_for_a_cap(server, http, create, visit):
    path = create("forecast", ["near", "gone", "asleep"])
    play(http, path, "1", {"near": 1, "gone": 2}, 1)
    http.delete(f"{path}/experts", params={"name": "gone"}).raise_for_status()
    page = visit(server.url, "/#" + path.removeprefix("/v1"))
    page.get_by_label("Expert", exact=True).fill("near")
    page.get_by_label("High, in percent").fill("80")
    page.keyboard.press("Enter")
    expect(page.locator("[data-steer=bounds] [role=alert]")).to_contain_text("only 80% of the weight")


def test_every_form_s_refusals_are_in_its_own_words(server, create, visit):
    page = visit(server.url, "/#" + create().removeprefix("/v1"))
    page.get_by_label("Tags").fill("two words")
    page.keyboard.press("Enter")
    expect(page.locator("[data-steer=tags] [role=alert]")).to_have_text(re.compile("^A tag has 1 to 64"))
    page.get_by_role("link", name="Backtest").click()
    choose(page, b"time,expert,asset,position\n1,trend,OAK,0.5\n2,trend,OAK,-0.5\n")
    expect(page.locator("#problem")).to_contain_text("“A file of prices”")
    choose(page, forecasts())
    page.get_by_label("Session id").fill("two words")
    page.keyboard.press("Enter")
    expect(page.locator(".live [role=alert]")).to_have_text(re.compile("^An id has 1 to 128"))
    page.locator("#backtest summary").first.click()
    page.fill("[name=coverage]", "90")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("Coverage: write a number between 0 and 1")
    assert refusals(page) == ["422"] * 4
