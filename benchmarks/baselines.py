"""The two servers that Hedgerow is measured beside: `python -m benchmarks.baselines empty|conventional`."""

import os
import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class Opening(BaseModel):
    id: str
    predictions: dict[str, float]


class Settlement(BaseModel):
    outcome: float


def empty(app):
    """Parses the body and does nothing: FastAPI's own cost."""

    @app.post("/v1/sessions/{session}/rounds", status_code=201)
    async def open_round(session: str, body: Opening):
        return {"id": body.id}

    @app.post("/v1/sessions/{session}/rounds/{round}/outcome")
    async def settle(session: str, round: str, body: Settlement):
        return {"id": round}


def conventional(app):
    """Weighted majority as it is usually written: `def` handlers, the ORM, and a durable transaction a request."""
    from sqlalchemy import JSON, create_engine, event
    from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

    class Base(DeclarativeBase):
        pass

    class Learner(Base):
        __tablename__ = "learners"
        id: Mapped[str] = mapped_column(primary_key=True)
        weights: Mapped[dict] = mapped_column(JSON)

    class Round(Base):
        __tablename__ = "rounds"
        learner: Mapped[str] = mapped_column(primary_key=True)
        id: Mapped[str] = mapped_column(primary_key=True)
        predictions: Mapped[dict] = mapped_column(JSON)
        action: Mapped[int]
        outcome: Mapped[float | None]

    engine = create_engine("sqlite:///conventional.db", connect_args={"timeout": 30, "isolation_level": None})
    event.listen(engine, "connect", lambda db, _: db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"))
    # Without this lock, two settlements of one learner would lose an update.
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    Base.metadata.create_all(engine)
    transaction = sessionmaker(engine).begin

    @app.post("/v1/sessions", status_code=201)
    def create(body: dict):
        with transaction() as db:
            db.add(Learner(id=body["id"], weights=dict.fromkeys(body["experts"], 1 / len(body["experts"]))))

    @app.post("/v1/sessions/{session}/rounds", status_code=201)
    def open_round(session: str, body: Opening):
        with transaction() as db:
            weights = db.get(Learner, session).weights
            action = int(sum(weights[name] * vote for name, vote in body.predictions.items()) > 0.5)
            db.add(Round(learner=session, id=body.id, predictions=body.predictions, action=action))
        return {"id": body.id, "action": action, "weights": weights}

    @app.post("/v1/sessions/{session}/rounds/{round}/outcome")
    def settle(session: str, round: str, body: Settlement):
        with transaction() as db:
            learner, played = db.get(Learner, session), db.get(Round, (session, round))
            played.outcome, loss = body.outcome, int(played.action != body.outcome)
            kept = {name: learner.weights[name] / (1 + (v != body.outcome)) for name, v in played.predictions.items()}
            total = sum(kept.values())
            weights = learner.weights = {name: weight / total for name, weight in kept.items()}
        return {"id": round, "loss": loss, "weights": weights}


if __name__ == "__main__":
    app = FastAPI()
    {"empty": empty, "conventional": conventional}[sys.argv[1]](app)
    uvicorn.run(app, port=int(os.environ["HEDGEROW_PORT"]), loop="uvloop", http="httptools", log_level="error")
