"""Any sequence of calls agrees with a simple model: a list of what each session was told, in fractions."""

import itertools
from fractions import Fraction

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

NAMES = ["a", "b", "c", "d"]
sessions, rounds, labels = st.sampled_from("st"), st.sampled_from("123"), st.integers(0, 1)
ballots = st.dictionaries(st.sampled_from(NAMES), labels, max_size=4)
runs = itertools.count()


def without(votes, retired):
    return {name: vote for name, vote in votes.items() if name not in retired}


class Model:
    """Weighted majority, worked out from the whole log each time."""

    def __init__(self):
        self.log, self.rounds, self.retired, self.uploads = [], {}, set(), {}

    def weights(self):
        weights = dict.fromkeys("abc", Fraction(1))
        for event, subject in self.log:
            if event == "join":
                active = [weights[name] for name in subject[1]]
                weights[subject[0]] = sum(active) / len(active)
            elif self.rounds[subject]["status"] == "settled":
                votes, outcome = self.rounds[subject]["votes"], self.rounds[subject]["outcomes"][-1]
                after = {name: weights[name] / (1 + (vote != outcome)) for name, vote in votes.items()}
                share = sum(weights[name] for name in votes) / sum(after.values())
                weights |= {name: weight * share for name, weight in after.items()}
        return {name: weight for name, weight in weights.items() if name not in self.retired}

    def action(self, votes):
        weights, votes = self.weights(), without(votes, self.retired)
        if not votes or votes.keys() - weights.keys():
            return None
        return int(sum(weights[name] * (2 * vote - 1) for name, vote in votes.items()) > 0)

    def open(self, name, votes):
        if round := self.rounds.get(name):
            known = votes and votes.keys() <= self.weights().keys() | self.retired
            return 422 if not known else 200 if without(votes, round["retired"]) == round["votes"] else 409
        if self.action(votes) is None:
            return 422
        self.rounds[name] = {"action": self.action(votes), "status": "open", "outcomes": []}
        self.rounds[name] |= {"votes": without(votes, self.retired), "retired": set(self.retired)}
        return 201

    def settle(self, name, outcome):
        if (round := self.rounds.get(name)) is None:
            return 404
        if round["status"] == "open":
            round.update(status="settled", outcomes=[outcome])
            self.log.append(("settle", name))
        return 200 if round["outcomes"][:1] == [outcome] else 409

    def correct(self, name, outcome, revision):
        if (round := self.rounds.get(name)) is None:
            return 404
        if round["status"] == "settled" and revision == len(round["outcomes"]):
            round["outcomes"].append(outcome)
        return 200 if round["outcomes"][revision : revision + 1] == [outcome] else 409


def machine(http):
    class Api(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.run, self.models = next(runs), {}

        def call(self, method, session, path, expected, **options):
            """`expected(model)` changes the model and gives the status."""
            answer = http.request(method, f"/v1/sessions/model{self.run}{session}{path}", **options)
            assert answer.status_code == (expected(self.models[session]) if session in self.models else 404)
            return answer

        @initialize()
        def begin(self):
            self.create("s")

        @rule(session=sessions)
        def create(self, session):
            body = {
                "id": f"model{self.run}{session}",
                "task": "vote",
                "experts": [*"abc"],
                "algorithm": "weighted_majority",
            }
            assert http.post("/v1/sessions", json=body).status_code == (200 if session in self.models else 201)
            self.models.setdefault(session, Model())

        @rule()
        def delete(self):
            self.call("DELETE", "t", "", lambda model: self.models.pop("t") and 204)

        @rule(session=sessions, name=rounds, votes=ballots)
        def open(self, session, name, votes):
            self.call(
                "POST", session, "/rounds", lambda m: m.open(name, votes), json={"id": name, "predictions": votes}
            )

        @rule(session=sessions, name=rounds, outcome=labels, method=st.sampled_from(["POST", "PATCH"]))
        def settle(self, session, name, outcome, method):
            path = f"/rounds/{name}/outcome"
            self.call(method, session, path, lambda model: model.settle(name, outcome), json={"outcome": outcome})

        @rule(session=sessions, name=rounds, outcome=labels, revision=st.integers(1, 2))
        def correct(self, session, name, outcome, revision):
            body = {"outcome": outcome, "revision": revision}
            self.call("PUT", session, f"/rounds/{name}/outcome", lambda m: m.correct(name, **body), json=body)

        @rule(session=sessions, name=rounds)
        def void(self, session, name):
            def void(model):
                model.rounds.get(name, {}).update(status="void")
                return 200 if name in model.rounds else 404

            self.call("DELETE", session, f"/rounds/{name}", void)

        @rule(session=sessions, votes=ballots)
        def predict(self, session, votes):
            status = lambda model: 422 if model.action(votes) is None else 200  # noqa: E731
            answer = self.call("POST", session, "/predict", status, json={"predictions": votes})
            assert answer.is_error or answer.json()["action"] == self.models[session].action(votes)

        @rule(session=sessions)
        def add_expert(self, session):
            def add(model):
                if "d" in model.weights():
                    return 200
                model.log.append(("join", ("d", [*model.weights()])))
                return 201

            self.call("POST", session, "/experts", add, json={"name": "d"})

        @rule(session=sessions)
        def retire_expert(self, session):
            self.call("DELETE", session, "/experts?name=c", lambda model: model.retired.add("c") or 200)

        @rule(name=rounds, votes=ballots, outcome=labels)
        def batch(self, name, votes, outcome):
            at, model = {"session": f"model{self.run}s", "round": name}, self.models["s"]
            operations = [{"op": "open", **at, "predictions": votes}, {"op": "settle", **at, "outcome": outcome}]
            results = http.post("/v1/batch", json={"operations": operations}).json()["results"]
            assert [result["status"] for result in results] == [model.open(name, votes), model.settle(name, outcome)]

        @rule(session=sessions, name=rounds, vote=labels)
        def upload(self, session, name, vote):
            def upload(model):
                if name not in model.rounds and name > [*"0", *model.rounds][-1]:
                    model.uploads[name] = vote
                    model.open(name, {"a": vote, "b": 1})
                    model.settle(name, 1)
                is_passed_over = model.rounds.get(name, {}).get("status") == "void"
                return 200 if is_passed_over or model.uploads.get(name) == vote else 409

            self.call("POST", session, "/history", upload, content=f"time,a,b,outcome\n{name},{vote},1,1\n")

        @rule()
        def move(self):
            export = self.call("GET", "s", "/export", lambda model: 200).content
            self.call("DELETE", "s", "", lambda model: 204)
            assert http.post("/v1/sessions/import", content=export).status_code == 201

        @invariant()
        def agrees(self):
            for session, model in self.models.items():
                report = self.call("GET", session, "/report", lambda model: 200).json()
                record = self.call("GET", session, "/rounds", lambda model: 200).json()["rounds"]
                weights, kept = model.weights(), model.rounds
                shares = {name: float(weight / sum(weights.values())) for name, weight in weights.items()}
                assert {one["name"]: one["weight"] for one in report["experts"] if one["weight"]} == pytest.approx(
                    shares
                )
                settled = [round for round in kept.values() if round["status"] == "settled"]
                assert report["loss"] == sum(round["action"] != round["outcomes"][-1] for round in settled)
                assert [(one["id"], one["status"], one["action"]) for one in record] == [
                    (name, round["status"], round["action"]) for name, round in kept.items()
                ]

    return Api


@pytest.mark.slow
def test_the_whole_api_agrees_with_the_model(http):
    run_state_machine_as_test(
        machine(http), settings=settings(phases=[Phase.generate], max_examples=20, stateful_step_count=30)
    )
