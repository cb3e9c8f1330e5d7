"""The dashboard's figures as plotly's own objects."""

import orjson
from plotly import graph_objects

from hedgerow.client import Client
from hedgerow.client.plans import Ask
from hedgerow.contract.requests import write_query
from hedgerow.dashboard import session_page
from hedgerow.dashboard.display import display_of, figures_of, panel_display_of
from hedgerow.dashboard.figures import Figure
from hedgerow.dashboard.figures.panels import horizon_comparison, horizon_figures, in_unit, record_figure
from hedgerow.dashboard.samples import leads_of, of_backtest
from hedgerow.errors import InvalidError
from hedgerow.history.backtest import BacktestRun, PanelRun
from hedgerow.learner import Learner

Figures = dict[str, graph_objects.Figure]


def learner_figures(learner: Learner, series: str | None = None) -> Figures:
    """By name, such as `weights` and `regret`. There are none until a round is settled.

    `series` is a panel's, by default the one that loses most.
    """
    return _titled(session_page.session_figures(learner._session, series))


def session_figures(client: Client, session: str, series: str | None = None) -> Figures:
    """The server samples the session, so this is as quick for a long one as for a short one."""
    path = f"/dashboard/sessions/{client.describe(session).id}/figures"
    answer = client._run(client._send(Ask("GET", path, query=write_query({"series": series}))))
    return _titled([Figure(**figure) for figure in orjson.loads(answer)])


def backtest_figures(run: BacktestRun | PanelRun, algorithm: str | None = None, series: str | None = None) -> Figures:
    """Those of one algorithm, by default the best, and the `comparison` of all. `series` is by default the first."""
    results = {result["algorithm"]: result for result in run.answer["results"]}
    if algorithm not in (None, *results):
        raise InvalidError(f"algorithm: {algorithm!r} was not run. Use one of: {', '.join(results)}.")
    scored = {found["series"]: place for place, found in enumerate(run.answer["series"]) if found["rows"]}
    if series is not None and series not in scored:
        raise InvalidError(f"series: the table has no series {series!r} with outcomes.")
    algorithm = algorithm or next(iter(results))
    if isinstance(run, PanelRun):
        result, series = results[algorithm], series or next(iter(scored), run.series_names[0])
        record = record_figure(panel_display_of(result["spec"]), series, run.record(algorithm, series))
        by_horizon = horizon_figures(in_unit(result["by_horizon"], result["spec"]))
        return _titled([horizon_comparison(run.answer["results"]), *by_horizon, record])
    place = run.first_scored if series is None else scored[series]
    comparison = display_of(run.answer).comparison(run.answer, leads_of(run, place))
    return _titled([comparison, *figures_of(of_backtest(run, algorithm, place))])


def _titled(figures: list[Figure]) -> Figures:
    """A page writes each title beside its chart. Here it has to be part of the figure."""
    made = {}
    for figure in figures:
        title = {"text": figure.title, "subtitle": {"text": figure.note}, "x": 0.01, "y": 0.95, "yanchor": "top"}
        made[figure.name] = graph_objects.Figure(figure.data, figure.layout)
        made[figure.name].update_layout(title=title, template="none", height=420, margin_t=110)
    return made
