"""The engine allows a process one directory at a time, so a module shares a history and each test has its own pool."""

from contextlib import ExitStack

import pytest

from foreshock.history.store import History
from foreshock.schemas.config.loading import config_from
from tests.support.clickhouse import ClickHouseFront, clickhouse, clickhouse_container, docker_answers  # noqa: F401

SERVERS = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("http", *["container"] * docker_answers())]


@pytest.fixture(scope="module", params=["embedded", *SERVERS])
def any_history(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    with ExitStack() as held:
        settings = {"data_dir": folder}
        if request.param == "http":
            settings["clickhouse"] = held.enter_context(ClickHouseFront(folder / "server")).settings
        if request.param == "container":
            settings["clickhouse"] = held.enter_context(clickhouse_container())
        yield held.enter_context(History.open(config_from(settings)))


@pytest.fixture
def pool(request):
    return request.node.name
