"""Routes for rounds and their outcomes, one at a time or in a batch."""

from collections.abc import Callable, Iterator
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError

from hedgerow.api.routes import File, route
from hedgerow.contract import answers, requests
from hedgerow.errors import HedgerowError, InvalidError, explain
from hedgerow.learning.schedule import SETTLED
from hedgerow.sessions import books, corrections, lists, openings
from hedgerow.sessions.commands import Call, Command, Correct, Create, Open, Settle, SettleInPart, amend, apply_all
from hedgerow.sessions.runtime.service import Service
from hedgerow.sessions.session import Reply, Session

_check_operation = TypeAdapter(requests.Operation).validator.validate_python
_ON_A_ROUND: dict[str, Callable[..., Command]] = {
    "settle": Settle,
    "correct": Correct,
    "patch": SettleInPart,
    "amend": amend,
}
_MANY_OPERATIONS = 1_000
"""A batch of more is read off the event loop."""
_CHUNK_BYTES = 2**20


@route("POST", "/v1/sessions/{session}/rounds", answers.Opened, creates=True)
async def open_round(service: Service, session: str, body: requests.Opening) -> Reply:
    """Takes the experts' predictions, and answers with the action. Sending the same again answers 200."""
    return await service.apply(Open(session, body.id, body))


@route("POST", "/v1/sessions/{session}/rounds/{round}/outcome", answers.Settled)
async def settle_round(service: Service, session: str, round: str, body: requests.Settlement) -> Reply:
    """Takes the outcome, and learns from it once."""
    return await service.apply(Settle(session, round, body))


@route("PATCH", "/v1/sessions/{session}/rounds/{round}/outcome", answers.Settled | answers.Pending)
async def settle_in_part(service: Service, session: str, round: str, body: requests.PartialSettlement) -> Reply:
    """Takes a block's outcomes as they arrive, with null for the rest. The round settles when full or final."""
    return await service.apply(SettleInPart(session, round, body))


@route("PUT", "/v1/sessions/{session}/rounds/{round}/outcome", answers.Settled)
async def correct_outcome(service: Service, session: str, round: str, body: requests.Correction) -> Reply:
    """Learns again from the round on, with the right outcome. The actions that were served stay on record."""
    return await service.apply(Correct(session, round, body))


@route("PUT", "/v1/sessions/{session}/rounds/{round}", answers.Opened)
async def amend_round(service: Service, session: str, round: str, body: requests.Amendment) -> Reply:
    """Replaces an open round's predictions, and answers with a new action. The first one stays on record."""
    return await service.apply(amend(session, round, body))


@route("POST", "/v1/sessions/{session}/predict", answers.Action, only_reads=True)
async def predict(service: Service, session: str, body: requests.Predictions) -> dict[str, Any]:
    """What the action would be. Nothing is stored or changed."""
    return await service.view(session, lambda found: openings.predict(found, body))


@route("GET", "/v1/sessions/{session}/rounds", answers.RoundPage)
async def list_rounds(service: Service, session: str, query: requests.RoundQuery) -> dict[str, Any]:
    return await service.view_log(session, lambda found: lists.list_rounds(found, query))


@route("GET", "/v1/sessions/{session}/rounds/{round}", answers.Round)
async def read_round(service: Service, session: str, round: str) -> dict[str, Any]:
    return await service.view_log(session, lambda found: books.round_with_entry(found, round))


@route("DELETE", "/v1/sessions/{session}/rounds/{round}", answers.Round)
async def void_round(service: Service, session: str, round: str) -> Reply:
    """A settled round is unlearned. Either way its id stays taken."""

    def is_settled(found: Session) -> bool:
        return found.round_to_change(round).status == SETTLED

    return await service.apply(Call(session, round, lambda found: corrections.void(found, round), is_settled))


@route("POST", "/v1/batch", answers.BatchResults)
async def batch(service: Service, body: requests.Batch) -> File:
    """Applies the operations in order. One that fails does not stop the rest."""
    reading, is_short = map(_command, body.operations), len(body.operations) <= _MANY_OPERATIONS
    commands = list(reading) if is_short else await service.compute(lambda: list(reading))
    results, failed = await apply_all(service.apply_some, commands, _encode)
    start = b'{"failed":%d,"results":[' % failed
    is_small = sum(map(len, results)) < _CHUNK_BYTES
    return File(start + b",".join(results) + b"]}" if is_small else _chunks(start, results), "json")


def _command(given: Any) -> Command | Create | InvalidError:
    """Each operation is checked alone, so that a malformed one does not stop the rest."""
    try:
        operation = _check_operation(given)
    except ValidationError as error:
        return InvalidError(explain(error))
    if operation.op in _ON_A_ROUND:
        return _ON_A_ROUND[operation.op](operation.session, operation.round, operation)
    named = operation.round if operation.op == "open" else operation.session
    if named and operation.id and named != operation.id:
        return InvalidError(f"id: the operation names both {named!r} and {operation.id!r}. Leave id out.")
    if operation.op == "open":
        return Open(operation.session, named or operation.id, operation)
    return Create.of(operation, named or operation.id)


def _encode(result: Reply | HedgerowError) -> bytes:
    if isinstance(result, HedgerowError):
        status, body = result.status, result.problem()
    else:
        status, body = 201 if result.created else 200, result.answer
    # This also copies orjson's output, which keeps 4 KB however short it is.
    return b'{"status":%d,"body":%b}' % (status, orjson.dumps(body))


def _chunks(start: bytes, results: list[bytes]) -> Iterator[bytes]:
    """A large answer is sent in parts, since joining it would take twice its size again."""
    chunk = bytearray(start)
    for place, result in enumerate(results):
        chunk += b"," + result if place else result
        if len(chunk) > _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk + b"]}")
