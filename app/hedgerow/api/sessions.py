"""Routes that create, read and steer sessions."""

from functools import partial
from typing import Any

from hedgerow.api.routes import route
from hedgerow.contract import answers, requests
from hedgerow.contract.panels import Breakdown
from hedgerow.contract.steering import Changes, NoticePage, NoticeQuery, Steering, WhatIf, WhatIfOptions
from hedgerow.sessions import lists, openings, steering
from hedgerow.sessions.commands import Call, Create
from hedgerow.sessions.reporting import answer_report, describe
from hedgerow.sessions.runtime.service import Service
from hedgerow.sessions.session import Reply


@route("POST", "/v1/sessions", answers.Session, creates=True)
async def create_session(service: Service, body: requests.NewSession) -> Reply:
    """Creates a learner. Sending the same again answers 200."""
    return await service.apply(Create.of(body, body.id))


@route("GET", "/v1/sessions", answers.SessionPage)
async def list_sessions(service: Service, query: requests.SessionQuery) -> dict[str, Any]:
    """In the order of their ids, or of their lead over the baseline."""
    return await service.read(lambda store: lists.list_sessions(store, query))


@route("GET", "/v1/sessions/{session}", answers.Session)
async def read_session(service: Service, session: str) -> dict[str, Any]:
    return await service.view(session, describe)


@route("GET", "/v1/sessions/{session}/report", answers.Report | Breakdown)
async def report(service: Service, session: str, query: requests.ReportQuery) -> dict[str, Any]:
    """Losses, regret and the guarantee."""
    return await service.view(session, lambda found: answer_report(found, query))


@route("POST", "/v1/sessions/{session}/experts", answers.Session, creates=True)
async def add_expert(service: Service, session: str, body: requests.NewExpert) -> Reply:
    """A newcomer starts with the mean weight, or with no regret."""
    add = partial(openings.add_expert, name=body.name, reason=body.reason, request_id=body.request_id)
    return await service.apply(Call(session, None, add))


@route("DELETE", "/v1/sessions/{session}/experts", answers.Session)
async def retire_expert(service: Service, session: str, query: requests.RetireQuery) -> Reply:
    """The expert keeps its history, and can be added again."""
    retire = partial(openings.retire_expert, name=query.name, reason=query.reason, request_id=query.request_id)
    return await service.apply(Call(session, None, retire))


@route("PATCH", "/v1/sessions/{session}", answers.Session)
async def steer_session(service: Service, session: str, body: Steering) -> Reply:
    """Switches the rule, or changes bounds, limits or tags. What was served stays on record."""
    steer, is_long = partial(steering.steer, request=body), partial(steering.is_long, request=body)
    return await service.apply(Call(session, None, steer, is_long))


@route("GET", "/v1/sessions/{session}/changes", Changes)
async def list_changes(service: Service, session: str) -> dict[str, Any]:
    """Every change to the session, with its time and its reason."""
    return await service.view_log(session, steering.list_changes)


@route("POST", "/v1/sessions/{session}/backtests", WhatIf, only_reads=True, stoppable=True)
async def run_what_if(service: Service, session: str, body: WhatIfOptions) -> dict[str, Any]:
    """Ranks the algorithms on the session's own log, beside what was served. Nothing changes."""
    from hedgerow.sessions.what_if import what_if  # Only a server that backtests loads that code.

    async with service.long_job() as turn, turn:
        return await service.view_until_cancelled(session, lambda found, check: what_if(found, body, check))


@route("GET", "/v1/notices", NoticePage)
async def list_notices(service: Service, query: NoticeQuery) -> dict[str, Any]:
    """What needs attention, across sessions, in the order of their ids."""
    return await service.read(lambda store: lists.list_notices(store, query))


@route("DELETE", "/v1/sessions/{session}")
async def delete_session(service: Service, session: str, query: requests.DeleteQuery) -> None:
    """Erases the session and all of its rounds."""
    await service.delete(session, query.request_id)
