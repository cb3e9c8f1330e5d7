"""What the pages say, and what is sent with them."""

import html
import re
import subprocess
import sys

import pytest

from hedgerow.dashboard import verdict, wording


def text_of(response):
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", "", response.text)).split())


@pytest.fixture
def page_after(http, create):
    def page_after(task, table, experts=("a", "b"), **fields):
        path = create(task, experts, **fields)
        http.post(f"{path}/history", content=table).raise_for_status()
        return text_of(http.get(path.replace("/v1", "/dashboard")))

    return page_after


def test_the_sentence_compares_in_the_users_unit(page_after):
    """The first action is the prior's mix, 1.5. The mean is 2, and the best expert says 1."""
    page = page_after("forecast", "a,b,outcome\n1,3,0\n", algorithm="adahedge", prior={"a": 3, "b": 1})
    assert "25.0% less error than the plain mean, 50.0% more than the best expert. The lead may be luck." in page


def test_a_bad_expert_does_not_pass_for_the_best_by_sleeping(page_after):
    table = "a,b,c,outcome\n" + "1,-1,,0\n1,1,,0\n" * 200 + "1,-1,9,0\n"
    page = page_after("forecast", table, ("a", "b", "c"), algorithm="adahedge")
    assert re.search("Best expert1a", page)


def test_a_portfolio_is_judged_after_fees_in_the_list_too(http, page_after):
    """The learner never trades, and ends at 1 as each asset does. Halves grow by 1.25 twice, and pay 10% of 0.6."""
    fields = {"id": "after-fees", "algorithm": "exponentiated_gradient", "fee": 0.1}
    page = page_after("portfolio", "a,b\n2,0.5\n0.5,2\n", inertia=1, **fields)
    assert "31.9% less wealth than even rebalancing, level with the best asset." in page  # 1 against 1.46875
    assert "31.9% less wealth" in text_of(http.get("/dashboard/sessions", params={"search": "after-fees"}))


def test_wealth_that_waits_for_an_open_round_says_so(http, create):
    path = create("portfolio", ["a", "b"])
    for name in ("r1", "r2"):
        http.post(f"{path}/rounds", json={"id": name})
    http.post(f"{path}/rounds/r2/outcome", json={"outcome": {"a": 0.9, "b": 1.1}}).raise_for_status()
    page = text_of(http.get(path.replace("/v1", "/dashboard")))
    assert "No wealth is booked before round r1, which is still open." in page
    assert "1 later round still to be booked" in page
    assert "bbest" in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "table", "said"),
    [
        ("forecast", "a,outcome\n0,0\n", "Level with the plain mean, level with the best expert"),
        ("forecast", "a,b,outcome\n1e50,-1e50,1e-50\n1e50,1e50,0\n", "the plain mean"),
        ("choice", "a,b\n-1,-1\n-3,-3\n", "Level with the average expert"),
        ("portfolio", "a,b\n0,0\n1,1\n", "Level with even rebalancing"),
        ("vote", "a,b,outcome\n1,1,1\n", "Level with the average expert"),
        ("quantiles", "a:0.9,b:0.9,outcome\n1,1,2\n", "Level with the plain mean"),
    ],
)
def test_extreme_histories_are_shown(http, task, table, said):
    options = {"task": task, "confirm": True}
    assert said in text_of(http.post("/dashboard/backtests", params=options, content=table))
    spec = http.post("/v1/backtests", params=options, content=table).json()["results"][0]["spec"]
    session = http.post("/v1/sessions", json=spec).json()["id"]
    http.post(f"/v1/sessions/{session}/history?confirm=true", content=table).raise_for_status()
    assert said in text_of(http.get(f"/dashboard/sessions/{session}"))


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        (0.959, 1, ("4.1% less", "good")),
        (-3, -2, ("1 less", "good")),
        (0.5, 0, ("0.500 more", "bad")),
        (0.1 + 0.2, 0.3, ("level", "even")),
        (300, 2, ("150 times more", "bad")),
    ],
)
def test_a_margin_is_a_percentage_only_where_that_means_something(own, other, expected):
    assert verdict.margin(own, other) == expected


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, "–"), (-0.0, "0"), (0.14204, "0.1420"), (62903.4, "62,903"), (-6.2492e7, "−62.49M"), (1e50, "1.000e+50")],
)
def test_numbers_keep_four_digits(value, text):
    assert wording.number(value) == text


def test_gains_are_shown_as_gains(http, create):
    path = create("choice", ["a", "b"], algorithm="adahedge", prior={"a": 1, "b": 1e-9})
    http.post(f"{path}/history?gains=true", content="a,b\n3,1\n").raise_for_status()
    page = http.get(path.replace("/v1", "/dashboard"))
    assert '"good">50.0% more gain than the average expert' in page.text
    figures = {figure["name"]: figure for figure in http.get(path.replace("/v1", "/dashboard") + "/figures").json()}
    assert figures["actions"]["data"][0]["y"] == [3]


def test_a_bandit_names_no_best_arm_from_two_draws(page_after):
    page = page_after("bandit", "a,b,c\n0,1,1\n0,1,1\n", ("a", "b", "c"))
    assert "No arm is clearly best yet." in page
    assert "Best expert" not in page


def test_an_amended_round_says_what_it_was(http, create):
    path = create("forecast", ["a"], algorithm="mlpol")
    http.post(f"{path}/rounds", json={"id": "r", "predictions": {"a": 120}}).raise_for_status()
    http.put(f"{path}/rounds/r", json={"predictions": {"a": 12}, "reason": "A slip."}).raise_for_status()
    assert 'title="It was 120. A slip.">amended' in http.get(path.replace("/v1", "/dashboard")).text


def test_a_panel_has_a_page_before_its_outcomes_and_with_no_column_of_series(http, create):
    path = create("forecast", ["a", "b"], panel=True)
    assert "Nothing to judge yet" in text_of(http.get(path.replace("/v1", "/dashboard")))
    http.post(f"{path}/forecasts", content="cutoff,time,a,b\n1,2,10.5,12.5\n").raise_for_status()
    assert "Those made at the cutoff 1" in text_of(http.get(path.replace("/v1", "/dashboard")))


def test_a_panel_s_experts_are_listed_at_the_level_of_its_action(http, create):
    path = create("quantiles", ["a", "b"], panel=True, levels=[0.05, 0.1, 0.5], algorithm="mlpol")
    http.post(f"{path}/forecasts", content="cutoff,time,a:0.05,a:0.1,a:0.5\n1,2,111,222,333\n").raise_for_status()
    page = text_of(http.get(path.replace("/v1", "/dashboard")))
    assert "2 333 111 to 333 – 333 –" in page


def test_every_change_says_what_was_changed(http, create):
    path = create("forecast", ["a", "b"], panel=True, algorithm="mlpol")
    for change in (
        {"learn_by": "series"},
        {"expire_after": 5},
        {"algorithm": "fixed_share", "params": {"alpha": 0.25}},
    ):
        http.patch(path, json=change).raise_for_status()
    page = text_of(http.get(path.replace("/v1", "/dashboard")))
    assert "Tuned mlpol: learn_by series" in page
    assert "Settings: expire_after 5" in page
    assert re.search(r"Switched from mlpol to fixed_share: params \(.*alpha 0\.25", page)


def test_a_rate_and_its_outcome_read_differently(page_after):
    page = page_after("forecast", "a,b,outcome\n1.08429,1.08429,1.08436\n", algorithm="adahedge")
    assert re.search(r"1\.084290* 1\.084360* ", page)


@pytest.mark.parametrize(
    "names",
    [
        [f"gradient_boosting_depth_{depth}_learning_rate_0.05" for depth in (4, 6, 12)],
        [f"gradient_boosting_{a}_with_a_long_list_of_settings_{b}_and_the_same_ending" for a in "xy" for b in "xy"],
        ["short", "a" * 40, "a" * 41],
    ],
)
def test_names_that_differ_in_the_middle_stay_apart(names):
    assert len(set(wording.short_names(names).values())) == len(names)


def test_the_api_page_has_ids_to_try(http):
    parameters = http.get("/openapi.json").json()["paths"]["/v1/sessions/{session}/rounds/{round}"]["get"]["parameters"]
    assert [parameter["example"] for parameter in parameters] == ["rain", "2027-01-02"]


def test_a_crowd_is_listed_in_part_and_downloaded_whole(http, create):
    names = [f"e{number}" for number in range(10_000)]
    path = create("choice", names)
    http.post(f"{path}/rounds", json={"id": "r"})
    http.post(f"{path}/rounds/r/outcome", json={"losses": dict.fromkeys(names, 1) | {"e9999": 0.5}}).raise_for_status()
    page = http.get(path.replace("/v1", "/dashboard"))
    assert "e9999best" in text_of(page)
    assert len(page.content) < 400_000
    assert len(http.get(path.replace("/v1", "/dashboard") + "/experts.csv").text.splitlines()) == 10_001


def test_a_page_is_sent_again_once_its_session_has_changed(http, create):
    path = create()
    url = path.replace("/v1", "/dashboard")

    def is_sent_after(change):
        known = {"If-None-Match": http.get(url).headers["ETag"]}
        change()
        return http.get(url, headers=known).status_code == 200

    assert not (is_sent_after(lambda: None) and is_sent_after(lambda: None))  # A minute may end during one.
    assert is_sent_after(lambda: http.post(f"{path}/history", content="ann,bob,cy,outcome\n1,0,0,1\n"))
    assert is_sent_after(lambda: http.put(f"{path}/rounds/row-1/outcome", json={"outcome": 0}))
    assert is_sent_after(lambda: http.delete(f"{path}/rounds/row-1"))


def test_several_series_are_ranked_but_cannot_go_live(http):
    table = "series,time,a,b,outcome\n<b>x,1,1.5,2,7\n<b>x,2,1.5,2,8\ny,1,1.5,2,9\n"
    response = http.post("/dashboard/backtests", params={"algorithm": "mlpol"}, content=table)
    assert "The charts show <b>x alone." in text_of(response)
    assert "Create live session" not in response.text


def test_the_policy_allows_only_the_servers_own_scripts(http):
    policy = dict(part.split(" ", 1) for part in http.get("/").headers["Content-Security-Policy"].split("; "))
    assert (policy["default-src"], policy["script-src"], policy["connect-src"]) == ("'none'", "'self'", "'self'")
    assert "'unsafe-inline'" not in policy["style-src"]
    assert not [path for path in http.get("/openapi.json").json()["paths"] if path.startswith("/dashboard")]


def test_serving_the_dashboard_loads_neither_plotly_nor_duckdb():
    program = (
        "import sys; from hedgerow.api.dashboard import plotly_folder, shell; plotly_folder(), shell(True); "
        "print({'plotly', 'duckdb'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def column_of(response, card):
    """The names in the first column of a card's table."""
    section = response.text.partition(f'data-name="{card}"')[2].partition("</section>")[0]
    return re.findall(r'class="name"[^>]*>([^<]*)<', section)


def test_a_series_is_found_before_its_first_outcome(http, create):
    path, names = create("forecast", ["a", "b"], panel=True), [f"shop-{number:02}" for number in range(12)]
    url, table = path.replace("/v1", "/dashboard"), "".join(f"{name},1,2,10,12\n" for name in names)
    http.post(f"{path}/forecasts", content="series,cutoff,time,a,b\n" + table).raise_for_status()
    http.put(f"{path}/outcomes", content="series,time,outcome\nshop-05,2,11\n").raise_for_status()
    first, second = http.get(url), http.get(url, params={"cursor": 10})
    listed = column_of(first, "losing") + column_of(second, "losing")
    assert (listed[0], sorted(listed)) == ("shop-05", names)
    assert ["Next page" in page.text for page in (first, second)] == [True, False]
    found = http.get(url, params={"search": "P-11"})
    assert column_of(found, "losing") == ["shop-11"]
    assert "Forecasts and outcomes of shop-11" in text_of(found)


def test_a_panel_lists_its_heaviest_experts_first(http, create):
    path = create("forecast", ["a", "b", "c"], panel=True)
    http.patch(path, json={"bounds": {"a": [0.1, 0.1], "b": [0.6, 0.6]}}).raise_for_status()
    http.post(f"{path}/forecasts", content="cutoff,time,a,b,c\n1,2,10,11,12\n").raise_for_status()
    page = http.get(path.replace("/v1", "/dashboard"))
    assert column_of(page, "experts") == column_of(page, "own-weights") == ["b", "c", "a"]


def test_blocks_are_explained_though_the_newest_round_is_one_row(page_after):
    page = page_after("forecast", "time,a,b,outcome\n1,1,2,3\n1,1,2,4\n2,1,2,5\n")
    assert "A block shows its first row, and the loss of all its rows." in page


def test_a_page_says_what_was_pruned(http, create):
    path = create("forecast", ["a", "b"])
    table = "time,a,b,outcome\n2020-01-01,1,2,3\n2020-01-02,1,2,4\n2020-01-03,1,2,5\n"
    http.post(f"{path}/history", content=table).raise_for_status()
    http.delete(f"{path}/history?before=2020-01-03").raise_for_status()
    assert "The scores include 2 pruned rounds" in text_of(http.get(path.replace("/v1", "/dashboard")))
