import pytest

from tests.deployment.workers import Served
from tests.models import classifier
from tiercut.transport.keys import make_keys


@pytest.fixture(scope="package")
def case(tmp_path_factory):
    return classifier(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="package")
def keys(tmp_path_factory):
    make_keys(folder := tmp_path_factory.mktemp("keys"))
    return folder


@pytest.fixture(scope="package")
def worker(case, keys):
    with Served(case.path, "--keys", keys / "edge", "--threads", 1) as served:
        yield served
