from contextlib import closing

import pytest

from hedgerow.storage.database import connect, migrate
from tests.servers import fresh_database


@pytest.fixture
def address(tmp_path):
    with fresh_database() as url:
        yield url or f"sqlite:///{tmp_path}/hedgerow.db"


@pytest.fixture
def database(address):
    with closing(connect(address)) as database:
        migrate(database)
        yield database
