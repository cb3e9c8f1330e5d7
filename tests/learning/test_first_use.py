"""Small work does not wait for the compiler, gives the same answers, and loads nothing that another user wrote."""

import fcntl
import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from hedgerow import Learner
from hedgerow.contract.requests import LearnerSpec
from hedgerow.learning.compiled import inline
from hedgerow.learning.engine import Compilation, Engine, cache_folder
from hedgerow.tasks.setup import Setup
from tests.servers import Server, until
from tests.streams import PAIRINGS, Stream, delayed, fields


def play_late(task, algorithm):
    stream, opened = Stream.random(task, 40, experts=4, asleep=0.2), []
    own = {"coverage": 0.8} if task == "forecast" else {}
    learner = Learner(experts=stream.names, **fields(task, algorithm, **own))
    for step, t in delayed(len(stream), 2):
        if step == "open":
            opened.append(learner.open(id=str(t), **stream.opening(t)))
        else:
            learner.settle(str(t), **stream.settlement(t, opened[t].action))
    return opened, learner.report().loss


@pytest.mark.parametrize(("task", "algorithm"), PAIRINGS)
def test_uncompiled_play_gives_the_same_labels_and_draws_and_numbers_up_to_rounding(task, algorithm, monkeypatch):
    compiled, loss = play_late(task, algorithm)
    kernel = Setup(LearnerSpec(experts=["a"], **fields(task, algorithm))).design.kernel
    monkeypatch.setattr(kernel, "play", kernel._compilation.function)
    with np.errstate(all="ignore"):
        uncompiled, same_loss = play_late(task, algorithm)
    assert same_loss == pytest.approx(loss, rel=1e-9)
    for one, other in zip(compiled, uncompiled, strict=True):
        assert one.action == (
            other.action if task in ("vote", "choice", "bandit") else pytest.approx(other.action, 1e-9, 1e-9)
        )
        assert one.weights == pytest.approx(other.weights, abs=1e-9)


def test_a_small_backtest_and_a_learner_compile_nothing(tmp_path):
    (tmp_path / "load.csv").write_text("time,gam,gbm,outcome\n2027-01-01,510,490,505\n2027-01-02,540,520,532\n")
    program = """
from numba.core import event
from hedgerow import Learner, backtest
from hedgerow.learning.engine import compiler

compiler._ask_child, compiler.PATIENCE = None, 60
with event.install_recorder("numba:compile") as compiled:
    backtest("load.csv")
    print(Learner("forecast", ["a", "b"]).open({"a": 1, "b": 3}).action, len(compiled.buffer))
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels"), "HEDGEROW_ALWAYS_COMPILE": ""}
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=env, text=True) == "2.0 0\n"


@pytest.mark.slow
def test_a_server_plays_rounds_while_it_compiles_and_only_large_work_waits(tmp_path):
    server, cache = Server(tmp_path, always_compile=None), tmp_path / "kernels"
    server.env["NUMBA_CACHE_DIR"] = str(cache)
    cache.mkdir(0o755)
    block = {"id": "block", "predictions": {"a": [1.0] * 2_000, "b": [3.0] * 2_000}}
    kernel = Setup(LearnerSpec(task="forecast", algorithm="mlpol", experts=["a"])).design.kernel
    with server, (cache / f"{kernel._compilation.symbol}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The compiler waits its turn.
        spec = {"id": "s", "task": "forecast", "algorithm": "mlpol", "experts": ["a", "b"]}
        server.http.post("/v1/sessions", json=spec).raise_for_status()
        with pytest.raises(Exception, match="timed out"):
            server.http.post("/v1/sessions/s/rounds", json=block, timeout=1)
        opened = server.http.post("/v1/sessions/s/rounds", json={"id": "1", "predictions": {"a": 14, "b": 10}})
        assert opened.json()["action"] == 12
        assert server.http.post("/v1/sessions/s/rounds/1/outcome", json={"outcome": 11}).json()["weights"]["b"] == 1
        assert not list(cache.glob("*.zip"))
        fcntl.flock(lock, fcntl.LOCK_UN)
        assert server.http.post("/v1/sessions/s/rounds", json=block).json()["action"] == [3.0] * 2_000
        until(lambda: list(cache.glob("forecast_mlpol_*.zip")))


@pytest.mark.slow
def test_a_sum_that_python_refuses_is_played_compiled_and_counts_once(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("HEDGEROW_ALWAYS_COMPILE")
    monkeypatch.setattr("hedgerow.learning.engine.compiler._ask_child", lambda _: b"")
    design = Setup(LearnerSpec(task="vote", algorithm="weighted_majority", experts=["a", "b"])).design

    @inline
    def update(rule, row):
        rule.state.rows += 1
        rule.state.slack[0] = math.log(row.losses[0])

    engine = Engine.start(replace(design, algorithm=replace(design.algorithm, update=update)), 0, [1, 1])
    engine.play(np.array([0, 2]), engine.new_rounds(np.arange(2), np.zeros((1, 1, 2)), np.zeros((1, 1))))
    assert (engine.opened, engine.rule_state(0).rows, engine.rule_state(0).slack[0]) == (1, 1, -math.inf)


def test_a_kernel_that_a_child_has_compiled_is_not_compiled_again():
    kernel = Setup(LearnerSpec(task="vote", algorithm="weighted_majority", experts=["a"])).design.kernel
    kernel.compile()
    assert (len(kernel.play.stats.cache_hits), len(kernel.play.stats.cache_misses)) == (1, 0)


def double(value):
    return 2 * value


@pytest.mark.parametrize("fault", [None, "open file", "open folder", "owner", "link", "truncated"])
def test_only_an_archive_that_no_other_user_could_have_written_is_read(fault, tmp_path, monkeypatch):
    compilation = Compilation(double, "double", (1.0,))
    assert compilation.load(compilation.stored())(2.0) == 4
    kept = cache_folder() / f"{compilation.symbol}.zip"
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    archive = shutil.copy(kept, tmp_path)
    if fault == "owner" and os.geteuid():
        pytest.skip("Only root can give a file away.")
    {
        "open file": lambda: os.chmod(archive, 0o664),  # noqa: PTH101
        "open folder": lambda: tmp_path.chmod(0o777),
        "owner": lambda: os.chown(archive, 12345, -1),
        "link": lambda: ((tmp_path / kept.name).unlink(), (tmp_path / kept.name).symlink_to(kept)),
        "truncated": lambda: os.truncate(archive, 1_000),
    }.get(fault, lambda: None)()
    assert bool(compilation.stored()) == (fault is None)
