"""The bodies and answers with which a live session is steered. `docs/steering.md` describes them."""

from copy import copy
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from hedgerow.contract.answers import NoticeKind, ServedBy, Significance, Verdict
from hedgerow.contract.backtests import LeftOut
from hedgerow.contract.base import Answer, ByName, Id, ListOf, Name, Number, Reason, Request, TaskName
from hedgerow.contract.requests import Cursor, NewSession, PageQuery, Range, Tags, example
from hedgerow.contract.tables import HistoryOptions
from hedgerow.errors import advised

Share = Annotated[float, Field(ge=0, le=1)]
Bound = Annotated[ListOf[Share], Field(min_length=2, max_length=2)]


def _as_created(name: str) -> Any:
    """A field with the range and the description that it has in a new session."""
    return copy(NewSession.model_fields[name])


class Rule(Request):
    """The part of a session's settings that a switch replaces."""

    algorithm: Name | None = Field(None, description="The algorithm to learn the log again with.")
    params: dict[str, Any] | None = Field(
        None, max_length=20, description="Those left out are kept, or are the defaults of a new algorithm."
    )
    loss_range: Range | None = Field(None, description="For a new algorithm that needs one.")
    learn_by: Literal["pooled", "series", "horizon", "both"] | None = Field(None, description="For a panel.")


class Settings(Request):
    """A session's own fields. One that is left out stays, and null gives one its default, which lifts a limit."""

    fee: float | None = _as_created("fee")
    max_share: float | None = _as_created("max_share")
    max_gross: float | None = _as_created("max_gross")
    max_net: float | None = _as_created("max_net")
    max_turnover: float | None = _as_created("max_turnover")
    inertia: float | None = _as_created("inertia")
    delist_after: int | None = _as_created("delist_after")
    expire_after: int | None = _as_created("expire_after")
    new_experts: Literal["refuse", "add"] | None = _as_created("new_experts")


class Steering(Rule, Settings):
    model_config = example(bounds={"ann": [0, 0.6]}, tags=["weather"], reason="Ann's gauge is being repaired.")

    bounds: ByName[Bound | None] | None = Field(
        None, description="[low, high] for an expert's weight, or null to lift its bounds. The others keep theirs."
    )
    holdings: ByName[Number] | None = Field(None, description="Corrects those that the session started from.")
    tags: Tags | None = Field(None, description="Replaces the session's tags.")
    reason: Reason = None
    id: Id | None = Field(None, description="The change's own. With one, a late retry never undoes a later change.")


class Change(Answer):
    kind: str = Field(description="Such as join, retire, switch, bounds, settings or tags.")
    at: datetime | None = Field(description="Null for a change that was made before times were kept.")
    reason: str | None
    first_round: int | None = Field(description="The number of the first round that was opened after it.")
    names: list[str] = Field(description="Those who joined or retired.")
    before: dict[str, Any] | None
    after: dict[str, Any] | None


class Changes(Answer):
    changes: list[Change] = Field(description="The oldest first.")


class UploadOptions(HistoryOptions):
    correct: bool = Field(False, description="Where the table differs from rounds that are known, the table is right.")
    backfill: bool = Field(False, description="Adds experts' past predictions to what is known, and learns it again.")
    reason: Reason = None


class NoticeQuery(PageQuery):
    cursor: Cursor = None
    kind: NoticeKind | None = None
    session: Id | None = None


class Notice(Answer):
    session: str
    kind: NoticeKind
    since: datetime
    detail: str = Field(description="What is wrong, in a sentence.")
    experts: list[str] = Field(description="Those that it is about, up to 100.")
    round: str | None = Field(description="The round that it is about.")


class NoticePage(Answer):
    notices: list[Notice]
    next_cursor: str | None


class WhatIfOptions(Request):
    model_config = example(algorithm=["halving", "adahedge"])

    algorithm: Annotated[Annotated[ListOf[Name], Field(max_length=100)] | Name, advised("give 1 to 100 names")] = Field(
        [], description="One or several. Default: every one that fits."
    )
    params: dict[str, Any] | None = Field(None, max_length=20, description="The parameters of a single algorithm.")
    loss_range: Range | None = Field(None, description="For algorithms that need one.")


class Scored(Answer):
    rank: int = Field(description="Its place among the results and what was served, from 1.")
    mean_loss: float
    expected_mean_loss: float = Field(description="With the luck of each draw averaged out. The ranks go by this.")
    score: float = Field(description="mean_loss, in the unit.")
    versus_rivals: Verdict


class AsServed(Scored):
    served_by: list[ServedBy]


class Challenger(Scored):
    algorithm: str
    params: dict[str, bool | float | None]
    current: bool = Field(description="Whether it is the session's rule today.")
    weights: dict[str, float] = Field(description="Those that the session would have after a switch to it.")
    versus_served: Significance


class WhatIf(Answer):
    id: str
    task: TaskName
    unit: str
    higher_is_better: bool
    baseline: str
    baseline_score: float
    rounds: int = Field(description="Those that were scored.")
    rows: int
    served: AsServed
    results: list[Challenger] = Field(description="The best first.")
    left_out: list[LeftOut]
