"""One session's page."""

import time
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from hedgerow.dashboard import notices, verdict
from hedgerow.dashboard.figures import figures_of
from hedgerow.dashboard.pages import rounds
from hedgerow.dashboard.pages.experts import experts_card
from hedgerow.dashboard.pages.markup import Html, badge, chart, headline, join, tag, tiles
from hedgerow.dashboard.samples import Samples, latest_rounds, of_session
from hedgerow.dashboard.wording import ago, capital, count, duration, number, percent, shorten
from hedgerow.sessions import stored
from hedgerow.sessions.round import OPEN, Round
from hedgerow.sessions.session import Session


def session_page(session: Session) -> Html:
    now, latest = time.time(), latest_rounds(session)
    samples, waiting = of_session(session, latest), _oldest_open(session, min(len(latest), rounds.LISTED))
    silent, late = notices.silences(session, latest), notices.overdue(session, waiting, len(latest), now)
    remarks = {name: badge("silent", "warn") for name in silent}
    remarks |= {name: badge("retired") for name in session.roster.retired}
    download = tag(
        "button",
        "Download CSV",
        type="button",
        data_download=f"dashboard/sessions/{quote(session.id)}/experts.csv",
        data_filename=f"{session.id}-experts.csv",
    )
    tables = [rounds.latest_card(session, latest), rounds.open_card(session, waiting, late, now)] if latest else []
    return join(
        [
            _heading(session, now),
            _verdict(samples),
            tag("div.notices", _silence_notice(session, silent, len(latest)), _overdue_notice(session, late, now)),
            tiles(_facts(session, samples)),
            tag("div.grid", *map(chart, figures_of(samples)), experts_card(samples, remarks, download)),
            tag("div.grid", *tables),
        ]
    )


def _oldest_open(session: Session, most: int) -> list[Round]:
    record = stored.record_of(session)
    numbers = record.store.round_numbers(record.key, 0, session.opened, OPEN, False, most) if session.pending else []
    return [record.at(number) for number in numbers]


def _heading(session: Session, now: float) -> Html:
    learner = session.learner
    about = (
        learner.algorithm.name,
        count(len(session.roster.active), "expert"),
        f"active {ago(now - session.updated_at)}",
    )
    return tag("header.title", tag("h1", session.id), badge(learner.task.name), tag("p.note", " · ".join(about)))


def _verdict(samples: Samples) -> Html:
    task, first = samples.learner.task, verdict.against_baseline(samples.learner)
    if _unbooked(samples):
        stressed = capital(first.than(verdict.baseline_name(task), "wealth")) if first else "No wealth is booked"
        rest = f" before round {samples.report['metrics']['waiting_for']}, which is still open."
        return headline(first.tone if first else "even", stressed, rest)
    if first is None:
        return headline("even", "Nothing to judge yet.", " The verdict and the charts come with the first outcomes.")
    stressed, rest = verdict.sentence(task, first, *verdict.against_best(samples), verdict.measure(task))
    return headline(first.tone, stressed, rest + " Both are estimates." * samples.report["estimated"])


def _unbooked(samples: Samples) -> int:
    """A portfolio is booked in order, so settled rounds wait behind an open one."""
    return int(samples.report["rounds"] - samples.report["metrics"].get("periods", samples.report["rounds"]))


def _facts(session: Session, samples: Samples) -> Iterator[tuple[str, str, str]]:
    task, report, metrics = samples.learner.task, samples.report, samples.report["metrics"]
    unit = report["unit"] + ", estimated" * report["estimated"]
    baseline = capital(verdict.baseline_name(task).removeprefix("the "))
    if not report["rows"]:
        return
    if task.keeps_ledger:
        waiting = f"; {count(_unbooked(samples), 'later round')} still to be booked" * bool(_unbooked(samples))
        yield "Wealth", number(metrics["wealth"]), f"from 1, after fees{waiting}"
        yield baseline, number(metrics["even_rebalancing"]["wealth"]), "wealth"
        yield ("Best asset", number(metrics["best_asset"]["wealth"]), shorten(samples.best["name"]))
        yield "Sharpe ratio", number(metrics["sharpe"], 3), f"a round; turnover {percent(metrics['turnover'])}"
    else:
        best = samples.best
        yield "Learner", number(report["score"]), report["unit"]
        yield baseline, number(report["baseline_score"]), unit
        remark = shorten(best["name"]) + ", estimated" * report["estimated"]
        if best["rows"] < report["rows"]:
            remark += f"; the learner had {number(best['learner_score'])} in its {count(best['rows'], 'row')}"
        yield "Best expert", number(best["score"]), remark
    if "coverage" in metrics:
        yield "Interval coverage", percent(metrics["coverage"]), f"{100 * task.fields['coverage']:g}% asked for"
    if (guarantee := report["guarantee"])["applies"]:
        remark = f"loss {number(report['expected_loss'])}, bound {number(guarantee['bound'])}"
        yield "Guarantee", "Holds" if guarantee["holds"] else "Broken", remark
    yield "Rounds settled", f"{report['rounds']:,}", f"{report['live']['rounds']:,} live, {session.pending:,} open"


def _silence_notice(session: Session, silent: dict[str, int], looked_at: int) -> Html | None:
    if not silent:
        return None
    name, missed = next(iter(silent.items()))
    span = f"{'at least ' * (missed == looked_at < session.opened)}the last {missed:,} rounds"
    stressed, rest = f"{shorten(name)} has gone silent.", f"It has missed {span}."
    if len(silent) > 1:
        stressed = f"{len(silent):,} experts have gone silent."
        rest = f"The latest is {shorten(name)}, which has missed {span}. The table of experts marks the rest."
    return tag("p.notice", tag("strong", stressed), " ", rest)


def _overdue_notice(session: Session, late: Sequence[Round], now: float) -> Html | None:
    if not late:
        return None
    age, since = now - late[0].opened_at, session.opened - 1 - late[0].number
    rest = f"It has waited {duration(age)}. " * (age >= 60) + f"{count(since, 'round')} opened after it. " * (since > 0)
    rest += "Settle or void it." + " Others are overdue too." * (len(late) > 1)
    return tag("p.notice", tag("strong", f"Round {late[0].id} is overdue."), " ", rest)
