"""The types that requests and answers are built from."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from hedgerow import limits

ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._:+@-]{0,127}$"

Id = Annotated[str, Field(pattern=ID_PATTERN)]
Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-limits.MAGNITUDE, le=limits.MAGNITUDE)]
Label = bool | Annotated[int, Field(ge=-(2**53), le=2**53)] | Number | Name
TaskName = Literal["vote", "choice", "forecast", "probability", "quantiles", "portfolio", "bandit"]


class Request(BaseModel):
    """A JSON body. Nothing is coerced and nothing is ignored, so that a mistake is never learned."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Answer(BaseModel):
    """A newer server may add fields, so they are kept."""

    model_config = ConfigDict(extra="allow", defer_build=True)
