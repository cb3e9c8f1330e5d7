"""Many operations in one request."""

from collections import deque
from itertools import islice
from typing import Any

from fastapi import APIRouter
from pydantic import TypeAdapter, ValidationError

from hedgerow import limits
from hedgerow.api.problems import problem_of
from hedgerow.api.routing import Route, Sessions
from hedgerow.contract import answers, requests
from hedgerow.errors import HedgerowError, InvalidError, TooLargeError, explain
from hedgerow.sessions import correcting, opening, settling
from hedgerow.sessions.session import Reply
from hedgerow.sessions.workspace import Step, creation
from hedgerow.storage.writer import GROUP_WEIGHT

router = APIRouter(tags=["rounds"], route_class=Route)
_OPERATION: TypeAdapter[requests.Operation] = TypeAdapter(requests.Operation)
_TOO_LARGE = TooLargeError(f"The answers before this hold {limits.BATCH_WEIGHTS:,} weights. Send it in another batch.")


@router.post("/v1/batch", response_model=answers.BatchResults)
async def batch(body: requests.Batch, service: Sessions) -> Reply:
    """Applies the operations in order. One that fails does not stop the rest."""
    operations, results = iter(body.operations), list[dict[str, Any]]()
    waiting: list[Step | InvalidError] = []
    weights = 0
    while waiting := waiting + [_step(operation) for operation in islice(operations, GROUP_WEIGHT - len(waiting))]:
        steps = [step for step in waiting if isinstance(step, tuple)]
        fits = steps and weights < limits.BATCH_WEIGHTS
        replies = deque(await service.write_some(steps) if fits else [_TOO_LARGE] * len(steps))
        done = len(results)
        for step in waiting:
            if isinstance(step, tuple) and not replies:
                break
            result = replies.popleft() if isinstance(step, tuple) else step
            status, answer = (result.status, problem_of(result)) if isinstance(result, HedgerowError) else result
            weights += len(answer.get("stored", answer).get("weights", ()))
            results.append({"status": status, "body": answer})
        del waiting[: len(results) - done]
    return 200, {"failed": sum(result["status"] >= 400 for result in results), "results": results}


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
