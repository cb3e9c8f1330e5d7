import secrets

import pytest

from hedgerow import Client


@pytest.fixture
def client(server):
    with Client(server.url, retry_for=0) as connected:
        yield connected


@pytest.fixture
def name():
    return f"client-{secrets.token_hex(4)}"
