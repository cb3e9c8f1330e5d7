import pytest

from tests.faults.cluster import Cluster
from tests.servers import POSTGRES


@pytest.fixture
def cluster():
    if not POSTGRES:
        pytest.skip("HEDGEROW_TEST_POSTGRES is not set.")
    with Cluster() as running:
        yield running
