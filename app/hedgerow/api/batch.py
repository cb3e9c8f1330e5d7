"""Many operations in one request."""

from typing import Any

from fastapi import APIRouter
from pydantic import TypeAdapter, ValidationError

from hedgerow.api.problems import problem_of
from hedgerow.api.routing import Route, Sessions
from hedgerow.contract import answers, requests
from hedgerow.errors import HedgerowError, InvalidError, explain
from hedgerow.sessions import correcting, opening, settling
from hedgerow.sessions.session import Reply
from hedgerow.sessions.workspace import Step, creation
from hedgerow.storage.writer import GROUP_WEIGHT

router = APIRouter(tags=["rounds"], route_class=Route)
_OPERATION: TypeAdapter[requests.Operation] = TypeAdapter(requests.Operation)


@router.post("/v1/batch", response_model=answers.BatchResults)
async def batch(body: requests.Batch, service: Sessions) -> Reply:
    """Applies the operations in order. One that fails does not stop the rest."""
    results: list[dict[str, Any]] = []
    failed = 0
    for start in range(0, len(body.operations), GROUP_WEIGHT):
        steps = [_step(operation) for operation in body.operations[start : start + GROUP_WEIGHT]]
        replies = iter(await service.write_all([step for step in steps if isinstance(step, tuple)]))
        for step in steps:
            result = next(replies) if isinstance(step, tuple) else step
            if isinstance(result, HedgerowError):
                failed += 1
                result = result.status, problem_of(result)
            results.append({"status": result[0], "body": result[1]})
    return 200, {"failed": failed, "results": results}


def _step(given: Any) -> Step | InvalidError:
    try:
        operation = _OPERATION.validate_python(given)
    except ValidationError as error:
        return InvalidError(explain(error))
    if operation.op == "settle":
        return operation.session, operation.round, settling.settle, operation
    if operation.op == "correct":
        return operation.session, operation.round, correcting.correct, operation
    named = operation.round if operation.op == "open" else operation.session
    if named and operation.id and named != operation.id:
        return InvalidError(f"id: the operation names both {named!r} and {operation.id!r}. Leave id out.")
    if operation.op == "open":
        return operation.session, named or operation.id, opening.open_round, operation
    return creation(operation, named or operation.id)
