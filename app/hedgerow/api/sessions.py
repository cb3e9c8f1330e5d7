"""Routes for sessions, their experts and their reports."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from hedgerow.api.routing import Route, SessionId, Sessions, reply
from hedgerow.contract import answers, requests
from hedgerow.sessions import listing, opening, views
from hedgerow.sessions.reporting import session_report
from hedgerow.sessions.session import Reply
from hedgerow.sessions.workspace import creation

router = APIRouter(prefix="/v1/sessions", tags=["sessions"], route_class=Route)


@router.post("", status_code=201, response_model=answers.Session, responses={200: {"model": answers.Session}})
async def create_session(body: requests.NewSession, service: Sessions) -> Reply:
    """Creates a learner. Sending the same again answers 200."""
    return await service.write(creation(body, body.id))


@router.get("", response_model=answers.SessionPage)
async def list_sessions(query: Annotated[requests.SessionQuery, Query()], service: Sessions) -> Response:
    """In the order of their ids."""
    return reply(await service.read(lambda store: listing.list_sessions(store, query)))


@router.get("/{session}", response_model=answers.Session)
async def read_session(session: SessionId, service: Sessions) -> Response:
    return reply(await service.view(session, views.session_view))


@router.get("/{session}/report", response_model=answers.Report)
async def report(session: SessionId, query: Annotated[requests.ReportQuery, Query()], service: Sessions) -> Response:
    """Losses, regret and the guarantee."""
    return reply(await service.view(session, lambda found: session_report(found, query.last, query.hindsight)))


@router.post(
    "/{session}/experts", status_code=201, response_model=answers.Session, responses={200: {"model": answers.Session}}
)
async def add_expert(session: SessionId, body: requests.NewExpert, service: Sessions) -> Reply:
    """A newcomer starts with the mean weight, or with no regret."""
    return await service.write((session, None, opening.add_expert, body.name))


@router.delete("/{session}/experts", response_model=answers.Session)
async def retire_expert(
    session: SessionId, name: Annotated[str, Query(examples=["dee"])], service: Sessions
) -> Response:
    """The expert keeps its history, and can be added again."""
    _, answer = await service.write((session, None, opening.retire_expert, name))
    return reply(answer)


@router.delete("/{session}", status_code=204)
async def delete_session(session: SessionId, service: Sessions) -> None:
    """Erases the session and all of its rounds."""
    await service.delete(session)
