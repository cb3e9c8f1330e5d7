"""Routes for rounds and their outcomes."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from hedgerow.api.routing import RoundId, Route, SessionId, Sessions, reply
from hedgerow.contract import answers, requests
from hedgerow.sessions import correcting, listing, opening, settling, views
from hedgerow.sessions.session import Reply

router = APIRouter(prefix="/v1/sessions/{session}", tags=["rounds"], route_class=Route)


@router.post("/rounds", status_code=201, response_model=answers.Opened, responses={200: {"model": answers.Opened}})
async def open_round(session: SessionId, body: requests.Opening, service: Sessions) -> Reply:
    """Takes the experts' predictions, and answers with the action. Sending the same again answers 200."""
    return await service.write((session, body.id, opening.open_round, body))


@router.post("/rounds/{round}/outcome", response_model=answers.Settled)
async def settle_round(session: SessionId, round: RoundId, body: requests.Settlement, service: Sessions) -> Reply:
    """Takes the outcome, and learns from it once."""
    return await service.write((session, round, settling.settle, body))


@router.patch("/rounds/{round}/outcome", response_model=answers.Settled | answers.Pending)
async def settle_in_part(
    session: SessionId, round: RoundId, body: requests.PartialSettlement, service: Sessions
) -> Reply:
    """Takes a block's outcomes as they arrive, with null for the rest. The round settles when full or final."""
    return await service.write((session, round, settling.settle_in_part, body))


@router.put("/rounds/{round}/outcome", response_model=answers.Settled)
async def correct_outcome(session: SessionId, round: RoundId, body: requests.Correction, service: Sessions) -> Reply:
    """Learns again from the round on, with the right outcome. The actions that were served stay on record."""
    return await service.write((session, round, correcting.correct, body))


@router.post("/predict", response_model=answers.Action)
async def predict(session: SessionId, body: requests.Predictions, service: Sessions) -> Reply:
    """What the action would be. Nothing is stored or changed."""
    return 200, await service.view(session, lambda found: opening.predict(found, body))


@router.get("/rounds", response_model=answers.RoundPage)
async def list_rounds(
    session: SessionId, query: Annotated[requests.RoundQuery, Query()], service: Sessions
) -> Response:
    return reply(await service.view(session, lambda found: listing.list_rounds(found, query)))


@router.get("/rounds/{round}", response_model=answers.Round)
async def read_round(session: SessionId, round: RoundId, service: Sessions) -> Response:
    return reply(await service.view(session, lambda found: views.round_view(found, found.round(round))))


@router.delete("/rounds/{round}", response_model=answers.Round)
async def void_round(session: SessionId, round: RoundId, service: Sessions) -> Response:
    """A settled round is unlearned. Either way its id stays taken."""
    _, answer = await service.write((session, round, settling.void, None))
    return reply(answer)
