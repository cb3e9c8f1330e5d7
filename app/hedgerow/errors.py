"""Every refusal that Hedgerow gives. The server turns these into problem answers, and the client back."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, GetPydanticSchema, ValidationError
from pydantic_core.core_schema import custom_error_schema

Model = TypeVar("Model", bound=BaseModel)

PROBLEM_TYPE = "urn:hedgerow:problem:"
"""A problem's `type` is this, followed by its kind."""


class HedgerowError(Exception):
    """`detail` says what to change, and `extra` holds the problem answer's further fields.

    `kind` is for programs, and never changes. Each class has one, and an error may name a finer one.
    `docs/api.md` lists them all.
    """

    status: ClassVar[int] = 500
    kind = "internal"

    def __init__(self, detail: str, *, kind: str | None = None, **extra: Any) -> None:
        super().__init__(detail)
        self.detail, self.kind, self.extra = detail, kind or self.kind, extra

    def problem(self) -> dict[str, Any]:
        """As RFC 9457 lays it out."""
        heading = {"type": PROBLEM_TYPE + self.kind, "title": HTTPStatus(self.status).phrase, "status": self.status}
        return {**heading, "detail": self.detail, **self.extra}


class UnauthorizedError(HedgerowError):
    status, kind = 401, "unauthorized"


class ForbiddenError(HedgerowError):
    status, kind = 403, "forbidden"


class NotFoundError(HedgerowError):
    status, kind = 404, "not-found"


class MethodError(HedgerowError):
    status, kind = 405, "wrong-method"


class RequestTimeoutError(HedgerowError):
    status, kind = 408, "slow-body"


class ConflictError(HedgerowError):
    """The id is taken by other content. `extra["stored"]` holds the stored answer, where there is one."""

    status, kind = 409, "conflict"


class TooLargeError(HedgerowError):
    status, kind = 413, "too-large"


class MediaTypeError(HedgerowError):
    status, kind = 415, "wrong-media-type"


class InvalidError(HedgerowError):
    status, kind = 422, "invalid"


class UnavailableError(HedgerowError):
    """The operation may or may not have been committed. Retrying it with the same id is safe."""

    status, kind = 503, "unavailable"


class StartError(HedgerowError):
    """A setting or the stored data keeps the server, or a command, from starting."""


def error_for(status: int, problem: dict[str, Any]) -> HedgerowError:
    """The error that an answer stands for. Those of a proxy that a retry may mend count as unavailable."""
    classes = {each.status: each for each in HedgerowError.__subclasses__() if "status" in vars(each)}
    found = UnavailableError if status in (408, 429, 502, 504) else classes.get(status, HedgerowError)
    kind = str(problem.get("type")).partition(PROBLEM_TYPE)[2]
    return found(**{"detail": "", "status": status, **problem, "kind": kind})


def advised(advice: str) -> GetPydanticSchema:
    """Annotates a type to refuse with the advice, and not with a pattern or with a fault for each part of a union."""
    return GetPydanticSchema(lambda kind, make: custom_error_schema(make(kind), "format", custom_error_message=advice))


def parse(model: type[Model], fields: Any) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidError(explain(error)) from None


def explain(error: ValidationError, field: str = "") -> str:
    """Names the first few faults. It never echoes the input, which may be NaN or huge."""
    return explain_faults(error.errors(include_url=False, include_context=False, include_input=False), field)


def explain_faults(faults: Sequence[Any], field: str = "") -> str:
    sentences = []
    for fault in faults[:3]:
        where = ".".join(str(part)[:300] for part in (field, *fault["loc"]) if part != "") or "body"
        message = _WORDING.get(fault["type"]) or _LONG_NUMBER.sub(_short, fault["msg"]).removeprefix("Value error, ")
        sentences.append(f"{where.removeprefix('query.')}: {message.replace(' after validation', '')[:300]}.")
    return " ".join(sentences) + (f" There are {len(faults) - 3} more faults." if len(faults) > 3 else "")


def _short(number: re.Match[str]) -> str:
    return f"{float(number[0]):g}"


_LONG_NUMBER = re.compile(r"\d[\d.]{20,}")
_WORDING = {
    "extra_forbidden": "there is no such field; remove it or check its spelling",
    "missing": "this field is required",
    "bool_parsing": "write true or false",
    "int_parsing": "Input should be a valid integer, such as 7, with no unit or decimal mark",
    "float_parsing": "Input should be a valid number, such as 0.001, with a decimal point and no unit or % sign",
}
