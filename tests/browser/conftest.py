import pytest

from tests.browser import hosts
from tests.conftest import skip_unless_ci


@pytest.fixture(scope="package")
def browser():
    if hosts.find_chromium() is None:
        skip_unless_ci("no chromium on PATH, so the browser tests cannot run")
    with hosts.chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def server(browser, tmp_path_factory):
    with hosts.jupyter(tmp_path_factory.mktemp("jupyter")) as server:
        yield server
