"""A session whose every acknowledged round is remembered, to try a server with."""

import secrets

from tests.faults.traffic import all_rounds
from tests.servers import until


class Probe:
    def __init__(self, server):
        self.http, self.name, self.acknowledged = server.http, secrets.token_hex(4), set()
        self.path = f"/v1/sessions/{self.name}"
        self.http.post("/v1/sessions", json={"id": self.name, "task": "vote", "experts": ["ann"]}).raise_for_status()
        self.write().raise_for_status()

    def write(self):
        name = secrets.token_hex(8)
        answer = self.http.post(f"{self.path}/rounds", json={"id": name, "predictions": {"ann": 1}})
        if answer.is_success:
            self.acknowledged.add(name)
        return answer

    def read(self):
        return self.http.get(self.path)

    def health(self):
        return self.http.get("/health")

    def check_recovery(self):
        until(lambda: self.health().is_success)
        self.write().raise_for_status()
        self.check()

    def check(self):
        rounds = [round["id"] for round in all_rounds(self.http, self.name)]
        assert self.acknowledged <= set(rounds)
        assert self.read().json()["rounds_open"] == len(set(rounds))


def check_unavailable(*answers):
    for answer in answers:
        assert (answer.status_code, answer.headers.get("retry-after")) == (503, "1"), answer.text
        assert answer.headers["content-type"] == "application/problem+json"
