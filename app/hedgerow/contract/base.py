"""The types that requests and answers are built from."""

import re
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hedgerow import limits
from hedgerow.contract.tasks import TASK_NAMES
from hedgerow.errors import advised

ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._:+@-]{0,127}$"
ID_ADVICE = "an id has 1 to 128 letters, digits and signs among . _ : + @ -, and starts with a letter or a digit"
is_id = re.compile(ID_PATTERN).fullmatch

Id = Annotated[str, Field(pattern=ID_PATTERN), advised(ID_ADVICE)]
Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-limits.MAGNITUDE, le=limits.MAGNITUDE)]
Label = bool | Annotated[int, Field(ge=-(2**53), le=2**53)] | Number | Name
Reason = Annotated[str | None, Field(max_length=1_000, description="Why, for the record.")]
RequestId = Annotated[Id | None, Field(description="With one, a late retry never undoes a later call.")]
NoWeight = Literal["asleep", "benched", "retired", "bounded"]
"""Why an expert had no weight in an action."""
# These stop at the first fault. A list of a million faults would take a gigabyte.
T = TypeVar("T")
ListOf = Annotated[list[T], Field(fail_fast=True)]
ByName = Annotated[dict[str, T], Field(fail_fast=True)]
if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[TASK_NAMES]


class Request(BaseModel):
    """A JSON body. Nothing is coerced and nothing is ignored, so that a mistake is never learned."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, given: Any) -> Any:
        """Each unknown field is a fault of its own, so a flood of them is refused as one."""
        if type(given) is dict and len(given) > 100:
            raise ValueError("there are too many fields; values by expert go inside one field")
        return given


class Query(BaseModel):
    """Query parameters, which arrive as text."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class Answer(BaseModel):
    """A newer server may add fields, so they are kept."""

    model_config = ConfigDict(extra="allow", defer_build=True)


def time_of(round_id: str) -> Any:
    """A number or a moment, from the ids that tables give: 17, 2020Q2, 2020-05, a day, or a time of day."""
    text = re.sub(r"[+@]\d+$", "", round_id)
    text = re.sub(r"^(\d{4})Q([1-4])$", lambda quarter: f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}", text)
    return datetime.fromisoformat(text + "-01" * (len(text) == 7)) if text[4:5] == "-" else float(text)
