"""Pruning a session's history, and the export format. `docs/reference/export.md` describes the format."""

from typing import Annotated, Any, Literal

from pydantic import Field

from hedgerow import limits
from hedgerow.contract.base import ByName, Id, ListOf, Name, Query, Reason, Request
from hedgerow.contract.requests import NewSession, Predictions, Settlement

FORMAT, VERSION = "hedgerow-session", 3

LAST_MOMENT = 2**35

Count = Annotated[int, Field(ge=0, lt=2**33)]
Moment = Annotated[float, Field(ge=0, le=LAST_MOMENT)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
ChangeKind = Literal[
    "join", "retire", "assets", "gains", "switch", "bounds", "tags", "settings", "holdings",
    "backfill", "prune", "amend", "correct", "void", "retract", "unchanged",
]  # fmt: skip
"""`unchanged` remembers a request that found nothing to change, so that its late retry changes nothing either."""


class PruneQuery(Query):
    before: str = Field(
        min_length=1,
        max_length=128,
        examples=["2027-01-01"],
        description="A day or a time, or the id of a round. What is settled and earlier is erased.",
    )
    reason: Reason = None
    request_id: Id | None = Field(None, description="With one, a retry erases nothing more and gets the first answer.")


class ExportQuery(Query):
    format: Literal["json", "csv", "parquet"] = Field(
        "json", description="json is the whole session, which can be imported; the others are its record as a table."
    )


class ImportQuery(Query):
    id: Id | None = Field(None, description="Imports it under another id.")


class ExportedChange(Request):
    position: Count
    kind: ChangeKind
    names: ListOf[Name]
    at: Moment | None = None
    opened: Count | None = None
    reason: Reason = None
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    request: str | None = Field(None, pattern=r"^\S{1,128} \S{16}$")


class PruneSummary(Request):
    """The `after` of a change that pruned rounds."""

    before: str
    rounds: Count
    kept: Count
    ids: ListOf[Annotated[ListOf[Id], Field(min_length=2, max_length=2)]]


class BackfillSummary(Request):
    """The `after` of a change that backfilled rounds, by expert."""

    rounds: ByName[Annotated[ListOf[Annotated[ListOf[Count], Field(min_length=2, max_length=2)]], Field(min_length=1)]]
    rows: ByName[Count]


class ExportedCut(Request):
    """Where a pruned session's history starts, and how its engine stood there. The state and the sums are base64."""

    position: Count
    rule: dict[str, Any]
    tag: str
    is_relearned: bool = False
    """Whether the rule started afresh at an earlier cut, and so has not learned all that the totals count."""
    totals: str
    state: str
    sums: dict[str, str] = Field(max_length=1_000)
    memos: dict[Annotated[str, Field(pattern=r"^\d{1,10}$")], str] = Field(fail_fast=True)
    """By number, for the rounds that were open there."""


class ExportedSession(Request):
    id: Id
    spec: NewSession
    request: dict[str, Any]
    rule: dict[str, Any] | None = None
    created_at: Moment
    updated_at: Moment
    changes: ListOf[ExportedChange] = Field([])
    rounds: Count = 0
    position: Count = 0
    corrections: Count = 0
    cut: ExportedCut | None = None
    panel: dict[str, Any] = Field({})
    uploads: dict[Annotated[str, Field(pattern="^[0-9a-f]{64}$")], dict[str, Any]] = Field({}, fail_fast=True)


class ExportedResult(Request):
    loss: Finite
    expected_loss: Finite
    weights: ListOf[Finite | None]
    notices: dict[Name, bool] = Field({}, max_length=10)


class ExportedRevision(Settlement):
    result: ExportedResult | None = None


class ExportedPatch(Request):
    digest: str = Field(max_length=64)
    rows: ListOf[Count]
    outcome: list[Any]


class ExportedOpening(Predictions):
    everyone: bool = False
    uploaded: bool = False
    drawn: bool = False
    offset: bool = False
    actions: ListOf[Finite]
    weights: ListOf[Finite]
    intervals: ListOf[Finite] = Field([])


class ExportedAmendment(ExportedOpening):
    at: Moment
    reason: Reason = None
    changes: Count


class ExportedRound(ExportedOpening):
    id: Id
    number: Count | None = None
    """From 0. It is given only where it does not follow the one before."""
    status: Literal["open", "settled", "void"]
    opening: Count
    opened_at: Moment
    closing: Count | None = None
    closed_at: Moment | None = None
    expired: bool = False
    amendments: ListOf[ExportedAmendment] = Field([], max_length=limits.REVISIONS)
    patches: ListOf[ExportedPatch] = Field([])
    revisions: ListOf[ExportedRevision] = Field([], max_length=limits.REVISIONS)


class ExportedRun(Request):
    """Each column but the ids is base64 of little-endian 64-bit numbers."""

    ids: ListOf[Id] = Field(min_length=1)
    rows: str
    opening: str
    closing: str
    opened_at: str
    closed_at: str
    predictions: str
    actions: str
    weights: str
    outcomes: str
    intervals: str = ""
    result: str = ""
