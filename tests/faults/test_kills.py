"""Nothing acknowledged is lost and nothing counts twice. HEDGEROW_TEST_FULL=1 runs these at full length."""

import os
import random
import time

from tests.faults.traffic import Traffic, check_replay
from tests.servers import Server

FULL = bool(os.environ.get("HEDGEROW_TEST_FULL"))


def test_a_killed_sqlite_server_keeps_what_it_acknowledged(tmp_path):
    kills, dice = 20 if FULL else 2, random.Random(1)
    with Server(tmp_path) as server:
        with Traffic([server], clients=16) as traffic:
            for _ in range(kills):
                traffic.wait_for(dice.randrange(100, 1000 if FULL else 200))
                server.kill()
                server.start()
        traffic.check(server.http)
    check_replay(server.database)
    print(f"{kills} kills: {dict(traffic.counts)}")
    assert traffic.counts["requests cut off"] >= kills


def test_replicas_survive_kills_and_database_restarts(tmp_path, cluster):
    (kills, restarts), dice = (50, 5) if FULL else (4, 1), random.Random(2)
    with (
        Server(tmp_path / "one", database_url=cluster.url) as one,
        Server(tmp_path / "other", database_url=cluster.url) as other,
    ):
        with Traffic([one, other], clients=32) as traffic:
            for kill in range(1, kills + 1):
                traffic.wait_for(dice.randrange(100, 400))
                victim = dice.choice([one, other])
                victim.kill()
                victim.start()
                if kill % (kills // restarts) == 0:
                    traffic.wait_for(50)
                    cluster.stop(crash=kill // (kills // restarts) % 2 == 1)
                    time.sleep(0.3)
                    cluster.start()
            traffic.wait_for(100)
        traffic.check(one.http)
    check_replay(cluster.url)
    print(f"{kills} kills, {restarts} database restarts: {dict(traffic.counts)}")
    assert traffic.counts["requests cut off"]
    assert traffic.counts["503s"]
