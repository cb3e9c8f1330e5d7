"""Moves memory and rounds between shapes: to bytes and back, and to more experts, series or horizons."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from hedgerow.learning.engine.design import Design, LearnBy, length_of
from hedgerow.learning.engine.layout import Memory
from hedgerow.learning.fields import Array, Sizes
from hedgerow.learning.results import KEYS, TOTALS, Played, Rounds, Served, pad

_HEADER = struct.Struct("<3q")
"""A snapshot starts with its experts, its width and its horizons."""


class Shared(NamedTuple):
    """What all engines of one design and size have in common."""

    fixed: Any
    memo_shape: tuple[int, int]
    scratch_length: int


@lru_cache(256)
def shared_by(design: Design, sizes: Sizes) -> Shared:
    layout = design.layout
    fixed = layout.fixed(design.fixed(sizes), sizes)
    return Shared(fixed, (sizes.levels, layout.memo.length(sizes)), layout.scratch.length(sizes))


def sizes_of(design: Design, predictions: Array) -> Sizes:
    return design.sizes(predictions.shape[2], predictions.shape[1] // len(design.levels))


# Memory


def _stacks(design: Design, sizes: Sizes, series: int, horizons: int) -> list[tuple[Any, tuple[int, ...]]]:
    """The fields in each array of a `Memory` but the totals, and how they are stacked."""
    layout, by, levels = design.layout, design.panel or LearnBy(), sizes.levels
    slots = series if by.series else 1, horizons if by.horizon else 1, levels
    return [
        (layout.session, ()),
        (layout.state, slots),
        (layout.series, (series, levels)),
        (layout.horizon, (horizons, levels)),
    ]


@lru_cache(16)
def _first_memory(design: Design, sizes: Sizes) -> Memory:
    return Memory(np.zeros(2, TOTALS), *(kind.new(sizes, *stack).data for kind, stack in _stacks(design, sizes, 1, 1)))


def new_memory(design: Design, sizes: Sizes) -> Memory:
    return _first_memory(design, sizes).copy()


def resize(design: Design, memory: Memory, old: Sizes, new: Sizes, series: int = 0, horizons: int = 0) -> Memory:
    stacks = _stacks(design, new, series or len(memory.by_series), horizons or len(memory.by_horizon))
    resized = (
        kind(data, old).resized(new, *stack).data for (kind, stack), data in zip(stacks, memory[1:], strict=True)
    )
    return Memory(memory.totals, *resized)


def pack(design: Design, sizes: Sizes, memory: Memory) -> bytes:
    header = _HEADER.pack(sizes.experts, sizes.width, len(memory.by_horizon))
    _, session, states, by_series, by_horizon = memory
    return b"".join((header, *(session, by_horizon, states, by_series)[: _parts_packed(design)]))  # type: ignore[arg-type]


def _parts_packed(design: Design) -> int:
    """A panel's snapshot ends before what it keeps by series."""
    return 4 if design.panel is None else 2 if design.panel.series else 3


def unpack(design: Design, totals: bytes, snapshot: bytes) -> tuple[Sizes, Memory, Array | None]:
    """Also gives the changes of settings, which follow the memory where there are any.

    An export may hold anything, so parts that do not fit raise a `ValueError`.
    """
    experts, width, horizons = np.frombuffer(snapshot, "<i8", 3).tolist()
    if min(experts, width, horizons) < 1 or len(totals) != 2 * TOTALS.itemsize:
        raise ValueError("This is no engine's state.")
    sizes, values = design.sizes(experts, width), np.frombuffer(bytearray(snapshot), offset=_HEADER.size)
    session, states, by_series, by_horizon = _stacks(design, sizes, 1, horizons)
    stacks, parts, start = (session, by_horizon, states, by_series), [], 0
    for kind, stack in stacks[: _parts_packed(design)]:
        shape = (*stack, kind.length(sizes))
        parts.append(values[start : (start := start + math.prod(shape))].reshape(shape))
    parts += [kind.new(sizes, *stack).data for kind, stack in stacks[len(parts) :]]
    changed = values[start:].reshape(-1, 1 + design.game.settings.length(sizes)) if start < len(values) else None
    return sizes, Memory(np.frombuffer(bytearray(totals), TOTALS), parts[0], parts[2], parts[3], parts[1]), changed


def series_blocks(design: Design, memory: Memory, count: int) -> list[bytes]:
    """The series' state, so many to a block. Each starts with that count."""
    with_states = bool(design.panel and design.panel.series)
    parts = (memory.by_series, memory.states) if with_states else (memory.by_series,)
    return [
        b"".join([np.float64(count), *[values[first : first + count] for values in parts]])  # type: ignore[list-item]
        for first in range(0, len(memory.by_series), count)
    ]


def with_series(design: Design, sizes: Sizes, memory: Memory, blocks: Sequence[bytes | None], count: int) -> Memory:
    """A block may be from before some of its series came, and some of the horizons."""
    new, total = _first_memory(design, sizes), count * len(blocks)
    by_series, states = new.by_series.repeat(total, axis=0), memory.states
    if with_states := bool(design.panel and design.panel.series):
        states = np.tile(new.states, (total, states.shape[1], 1, 1))
    for first, block in zip(range(0, total, count), blocks, strict=True):
        if block is not None:
            values = np.frombuffer(block)
            some = slice(first, first + int(values[0]))
            stop = 1 + by_series[some].size
            by_series[some].ravel()[:] = values[1:stop]
            if with_states:
                stored = values[stop:].reshape(int(values[0]), -1, *states.shape[2:])
                states[some, : stored.shape[1]] = stored
    return Memory(memory.totals, memory.session, states, by_series, memory.by_horizon)


# Rounds


def unserved(rows: int, sizes: Sizes) -> Served:
    experts, _, levels, coverages, action, *_ = sizes
    return Served(np.zeros((rows, levels, action)), np.zeros((rows, levels, experts)), np.zeros((rows, coverages, 2)))


def fit_memos(design: Design, memos: Array, old: Sizes, new: Sizes) -> Array:
    kind = design.layout.memo
    return memos if kind.length(old) == kind.length(new) else kind(memos, old).resized(new).data


def fit_outcomes(outcomes: Array | None, rows: int, width: int) -> Array:
    return np.full((rows, width), np.nan) if outcomes is None else pad(outcomes, width)


def _fit(predictions: Array, served: Served, sizes: Sizes) -> tuple[Array, Served]:
    predictions = pad(pad(predictions, sizes.experts), sizes.levels * sizes.width, axis=1)
    return predictions, Served(pad(served.actions, sizes.action, 0), pad(served.weights, sizes.experts, 0), served[2])


def widen(design: Design, sizes: Sizes, round: Played, memo: bytes | None) -> tuple[Array, Served, Array]:
    """A round's predictions, what it was served with and its memos, with room for those who have joined since."""
    rows, shape = len(round.predictions), shared_by(design, sizes).memo_shape
    if round.predictions.shape[1:] == (sizes.levels * sizes.width, sizes.experts):
        given, own = (round.predictions, round.served), sizes
    else:
        given, own = _fit(round.predictions, round.served, sizes), sizes_of(design, round.predictions)
    if memo is None:
        return *given, np.zeros((rows, *shape))
    memos = np.frombuffer(bytearray(memo)).reshape(rows, sizes.levels, design.layout.memo.length(own))
    return *given, fit_memos(design, memos, own, sizes)


def gather(design: Design, sizes: Sizes, played: Sequence[Played], noted: Sequence[bytes | None]) -> Rounds:
    shapes = {(sizes.levels * sizes.width, sizes.experts), *(round.predictions.shape[1:] for round in played)}
    depth, experts = np.max(list(shapes), axis=0).tolist()
    sizes = design.sizes(experts, depth // sizes.levels)
    width, rows = length_of(design.game.outcome, sizes), [len(round.predictions) for round in played]
    starts = np.cumsum([0, *rows])
    predictions, served = [round.predictions for round in played], [round.served for round in played]
    memos = np.zeros((starts[-1], *shared_by(design, sizes).memo_shape))
    for index, (round, memo) in enumerate(zip(played, noted, strict=True)):
        if memo is not None or (len(shapes) > 1 and round.predictions.shape[1:] != (depth, experts)):
            predictions[index], served[index], memos[starts[index] : starts[index + 1]] = widen(
                design, sizes, round, memo
            )
    _, weights, intervals = zip(unserved(0, sizes), *served, strict=True)
    # After a switch of algorithm, some votes' actions have probabilities and some have none.
    actions = [unserved(0, sizes).actions, *(round.served.actions for round in played)]
    if len(lengths := {given.shape[2] for given in actions}) > 1:
        actions = [pad(given, max(lengths), 0) for given in actions]
    outcomes = map(fit_outcomes, [None, *(round.learned_outcomes for round in played)], [0, *rows], repeat(width))
    return Rounds(
        starts,
        np.array([round.number for round in played], np.int64),
        np.array([round.flags for round in played], np.int64),
        np.concatenate([np.zeros((0, depth, experts)), *predictions]),
        np.concatenate(list(outcomes)),
        Served(*map(np.concatenate, (actions, weights, intervals))),
        memos,
        np.zeros(0, KEYS),
        np.zeros(len(played), TOTALS),
    )


@contextmanager
def fitted(design: Design, sizes: Sizes, rounds: Rounds, first: int, last: int) -> Iterator[Rounds]:
    """The rounds from `first` up to `last`, cut or padded to an engine's sizes. What it writes is copied back."""
    rows, own = slice(rounds.starts[first], rounds.starts[last]), sizes_of(design, rounds.predictions)
    predictions, served = _fit(rounds.predictions[rows], rounds.served.rows(rows), sizes)
    some = Rounds(
        rounds.starts[first : last + 1] - rows.start,
        rounds.numbers[first:last],
        rounds.flags[first:last],
        predictions,
        pad(rounds.outcomes[rows], length_of(design.game.outcome, sizes)),
        served,
        fit_memos(design, rounds.memos[rows], own, sizes),
        rounds.keys[rows],
        rounds.scores[first:last],
        rival_losses=rounds.rival_losses[first:last],
    )
    yield some
    for target, source in zip(rounds.served.rows(rows)[:2], served, strict=False):
        common = min(target.shape[2], source.shape[2])
        target[..., :common] = source[..., :common]
    rounds.memos[rows] = fit_memos(design, some.memos, sizes, own)
