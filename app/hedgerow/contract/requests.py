"""The bodies of requests."""

import json
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, field_validator

from hedgerow import limits
from hedgerow.contract import shapes
from hedgerow.contract.answers import NoticeKind, Status
from hedgerow.contract.arrays import plain
from hedgerow.contract.base import ByName, Id, Label, ListOf, Name, Number, Query, Reason, Request, RequestId, TaskName
from hedgerow.contract.panels import Grouping
from hedgerow.errors import Model, advised, parse

Fraction = Annotated[float, Field(gt=0, lt=1)]
Range = Annotated[ListOf[Number], Field(min_length=2, max_length=2)]
Coverage = Annotated[
    Fraction | Annotated[ListOf[Fraction], Field(min_length=1, max_length=limits.COVERAGES)],
    advised(f"write a number between 0 and 1, such as 0.9, or a list of 1 to {limits.COVERAGES} such numbers"),
]
Weight = Annotated[float, Field(ge=1 / limits.MAGNITUDE, le=limits.MAGNITUDE)]
Experts = Annotated[ListOf[Name], Field(min_length=1, max_length=limits.EXPERTS)]
Tag = Annotated[
    str, Field(pattern=r"^[^\x00-\x20,]{1,64}$"), advised("a tag has 1 to 64 characters, and no space or comma")
]
Tags = Annotated[ListOf[Tag], Field(max_length=32)]
Cursor = Annotated[str | None, Field(pattern=r"^[!-~]{1,200}$", description="The previous page's next_cursor.")]
When = str | int | date | None
TABLES = "table", "outcomes", "prices"
"""The files that a request may bring. The first is the main one."""


def example(**body: Any) -> ConfigDict:
    """A body that works on the session `rain`."""
    return ConfigDict(json_schema_extra={"examples": [body]})


class LearnerOptions(Request):
    """How a learner is set up, apart from its task and its experts."""

    algorithm: Name | None = Field(None, description="The task's default if absent.")
    params: dict[str, Any] | None = Field(None, max_length=20, description="The algorithm's parameters.")
    seed: int | None = Field(None, ge=0, lt=2**63, description="Fixes every random draw. Generated if absent.")
    prior: ByName[Weight] | None = Field(None, description="Each expert's starting weight, above 0.")
    labels: ListOf[Annotated[Label, advised("a label is a short text, a number, true or false")]] | None = Field(
        None, min_length=2, max_length=limits.LABELS, description="For vote and probability; [0, 1] if absent."
    )
    levels: ListOf[Fraction] | None = Field(None, max_length=limits.LEVELS, description="For quantiles, rising.")
    loss: Name | None = Field(None, description="Such as square, absolute, percentage, pinball, qlike, brier or log.")
    level: Fraction | None = Field(None, description="The level of a forecast's pinball loss.")
    coverage: Coverage | None = Field(None, description="Asks a forecast for intervals: 0.9, or a list.")
    loss_range: Range | None = Field(None, description="For algorithms that need one; [0, 1] if absent.")
    gain_range: Range | None = Field(None, description="loss_range, for rounds settled with gains or a reward.")
    fee: float | None = Field(None, ge=0, lt=0.5, description="A portfolio's cost, a fraction of value traded.")
    max_share: float | None = Field(None, gt=0, le=1, description="The most that a portfolio puts in one asset.")
    max_gross: Annotated[Number, Field(gt=0)] | None = Field(
        None, description="For positions: the most that the shares may add up to, signs aside."
    )
    max_net: Annotated[Number, Field(ge=0)] | None = Field(
        None, description="For positions: the most by which longs may exceed shorts, or shorts longs."
    )
    max_turnover: Annotated[Number, Field(ge=0)] | None = Field(
        None, description="The most that a round sells and buys in all, as a share of wealth."
    )
    delist_after: int | None = Field(
        None, ge=1, le=10**9, description="Sells an asset that has had no price for so many periods; 20 if absent."
    )
    holdings: ByName[Number] | None = Field(None, description="The shares of wealth held before the first round.")
    cash: Name | None = Field(None, description="A portfolio's asset that is cash. It needs no price and has no cap.")
    inertia: float | None = Field(None, ge=0, le=1, description="The fraction of each trade that is not made.")
    panel: bool | None = Field(None, description="Takes rows by series, cutoff and time, and outcomes by key.")
    learn_by: Literal["pooled", "series", "horizon", "both"] | None = Field(
        None, description="Whether a panel's weights are pooled, as by default, or kept by series, horizon or both."
    )

    @field_validator("labels", mode="before")
    @classmethod
    def _exact(cls, labels: Any) -> Any:
        if isinstance(labels, list) and any(type(label) is int and abs(label) > 2**53 for label in labels):
            raise ValueError("a whole number beyond ±2^53 is not exact in JSON, so send that label as text")
        return labels


class LearnerSpec(LearnerOptions):
    task: TaskName
    experts: Experts


class NewSession(LearnerSpec):
    model_config = example(id="rain", task="vote", experts=["ann", "bob", "cy"], labels=[0, 1])

    id: Id | None = Field(None, description="Generated if absent. With one, a retry is safe.")
    new_experts: Literal["refuse", "add"] | None = Field(None, description="What is done with an unknown expert.")
    expire_after: int | None = Field(
        None, ge=1, le=10**9, description="Voids a round that is still open this many openings later."
    )
    tags: Tags | None = Field(None, description="Words to find the session by.")


class Predictions(Request):
    model_config = example(predictions={"ann": 1, "bob": 1, "cy": 0})

    predictions: shapes.Predictions | None = Field(
        None,
        description="By expert: a label, a number, a list of quantiles, numbers by label or by asset, or a block of "
        "these. An expert that is left out or null is asleep.",
    )
    awake: ListOf[Name] | None = Field(None, description="For choice, bandit and portfolio. Everyone if absent.")
    halted: ListOf[Name] | None = Field(None, description="For positions: the assets that cannot be traded now.")


class Opening(Predictions):
    model_config = example(id="2027-01-02", predictions={"ann": 1, "bob": 1, "cy": 0})

    id: Id | None = Field(None, description="Generated if absent. With one, a retry is safe.")


class Amendment(Predictions):
    model_config = example(predictions={"ann": 1, "bob": 1, "cy": 0}, revision=1)

    revision: int = Field(1, ge=1, description="The revision of the predictions that this replaces. The first is 1.")
    reason: Reason = None


class Settlement(Request):
    model_config = example(outcome=0)

    outcome: shapes.Outcome = Field(
        None, description="A label, a number, a block of these, or price relatives by name."
    )
    losses: shapes.ByExpert | None = Field(None, description="For choice, by expert.")
    gains: shapes.ByExpert | None = Field(None, description="For choice, in place of losses.")
    loss: Number | None = Field(None, description="For bandit: the chosen expert's.")
    reward: Number | None = Field(None, description="For bandit, in place of loss.")
    held: ByName[Number] | None = Field(
        None, description="For portfolio and positions: the shares that were really held. The action if absent."
    )
    confirm: bool = Field(False, description="Accepts price relatives that look like returns or prices.")

    def sent(self) -> list[str]:
        fields = self.__dict__
        return [name for name in ("outcome", "losses", "gains", "loss", "reward") if fields[name] is not None]


class PartialSettlement(Settlement):
    model_config = example(outcome=0, final=True)

    final: bool = Field(False, description="Settles the round although some outcomes are still unknown.")
    revise: bool = Field(False, description="Goes back to values that were sent before, which is otherwise a retry.")


class Correction(Settlement):
    model_config = example(outcome=1, revision=1)

    revision: int = Field(1, ge=1, description="The revision that this replaces. The original is 1.")


class NewExpert(Request):
    model_config = example(name="dee")

    name: Name
    reason: Reason = None
    request_id: RequestId = None


class CreateOperation(NewSession):
    op: Literal["create"]
    session: Id | None = Field(None, description="The same as id.")


class OpenOperation(Opening):
    op: Literal["open"]
    session: Id
    round: Id | None = Field(None, description="The same as id.")


class _OnRound(Request):
    session: Id
    round: Id


class SettleOperation(Settlement, _OnRound):
    op: Literal["settle"]


class CorrectOperation(Correction, _OnRound):
    op: Literal["correct"]


class PatchOperation(PartialSettlement, _OnRound):
    op: Literal["patch"]


class AmendOperation(Amendment, _OnRound):
    op: Literal["amend"]


Operation = Annotated[
    CreateOperation | OpenOperation | SettleOperation | CorrectOperation | PatchOperation | AmendOperation,
    Field(discriminator="op"),
]


class Batch(Request):
    model_config = example(
        operations=[
            {"op": "open", "session": "rain", "round": "2027-01-03", "predictions": {"ann": 1, "cy": 0}},
            {"op": "settle", "session": "rain", "round": "2027-01-03", "outcome": 1},
        ]
    )

    # Each is checked alone, so that a malformed one does not stop the rest.
    operations: Annotated[list[Any], shapes.Documented(list[Operation])] = Field(
        max_length=limits.BATCH_OPERATIONS,
        description='Each has "op" (create, open, amend, settle, patch or correct), "session", "round", and its body.',
    )


class DeleteQuery(Query):
    request_id: Id | None = Field(
        None, description="A new id for each delete. With one, a retry never erases a session that was created again."
    )


class RetireQuery(Query):
    name: str = Field(examples=["dee"])
    reason: Reason = None
    request_id: RequestId = None


class PageQuery(Query):
    limit: int = Field(100, ge=1, le=limits.PAGE)


class SessionQuery(PageQuery):
    cursor: Cursor = None
    tag: Tags = Field([], description="Tags that a session must all have.")
    task: TaskName | None = Field(None, description="The task that a session must have.")
    notice: Literal[NoticeKind, "any"] | None = Field(None, description="A kind of notice that a session must have.")
    sort: Literal["id", "lead", "-lead"] = Field("id", description="lead puts the worst first, and -lead the best.")
    search: str = Field("", pattern=r"^[^\x00]{0,128}$", description="Text that the id must hold, in any case.")


class WindowQuery(Query):
    """A round's time is its id where that is a day or a time, and otherwise the time at which it was opened."""

    since: str | None = Field(None, max_length=40, description="A day or a time, which is included. UTC by default.")
    until: str | None = Field(None, max_length=40, description="A day or a time, which is included.")


class RoundQuery(PageQuery, WindowQuery):
    cursor: int | None = Field(None, ge=0, le=2**32, description="The previous page's next_cursor.")
    status: Status | None = None
    order: Literal["oldest", "newest"] = Field("oldest", description="Which rounds come first.")


class ReportQuery(WindowQuery):
    last: int | None = Field(None, ge=1, le=2**32, description="Covers only the rounds that were settled last.")
    hindsight: bool | None = Field(
        None,
        description="Finds the best rebalanced portfolio, which reads every round. Default: if they are few.",
    )
    by: Grouping | None = Field(None, description="Breaks a panel's scores down.")
    search: str = Field(
        "", max_length=limits.NAME_LENGTH, description="With `by=series`: text that the name must hold."
    )
    sort: Name | None = Field(None, description="With `by`: a measure, with a minus before it for the largest first.")
    limit: int = Field(100, ge=1, le=limits.PAGE, description="With `by`.")
    cursor: int = Field(0, ge=0, description="With `by`: the previous page's next_cursor.")


def write_query(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Python's values as a query's parameters. A list repeats its name, a dict is JSON, and None is left out."""
    pairs = []
    for name, given in options.items():
        is_several = (
            isinstance(given, Iterable) and not isinstance(given, str | Mapping) and getattr(given, "ndim", 1) > 0
        )
        for value in given if is_several else [given]:
            if isinstance(value, Mapping):
                pairs.append((name, json.dumps(plain(value))))
            elif value is not None:
                pairs.append((name, value.isoformat() if isinstance(value, date) else str(value)))
    return pairs


def read_query(model: type[Model], pairs: Iterable[tuple[str, str]]) -> Model:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in _list_fields(model):
            fields.setdefault(name, []).append(value)
        else:
            fields[name] = value
    return parse(model, fields)


@cache
def _list_fields(model: type[BaseModel]) -> set[str]:
    def takes_list(annotation: Any) -> bool:
        return get_origin(annotation) is list or any(map(takes_list, get_args(annotation)))

    return {name for name, field in model.model_fields.items() if takes_list(field.annotation)}
