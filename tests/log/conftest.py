import pytest

from foreshock.log.journal import Journal
from foreshock.schemas.config.loading import config_from
from tests.support.kafka import kafka  # noqa: F401


@pytest.fixture(params=["sqlite", pytest.param("kafka", marks=pytest.mark.slow)])
def config(request, tmp_path):
    cluster = request.getfixturevalue("kafka").settings() if request.param == "kafka" else None
    return config_from({"data_dir": tmp_path, "kafka": cluster})


@pytest.fixture
async def journal(config):
    async with Journal.open(config) as opened:
        yield opened


@pytest.fixture
def log(journal):
    return journal.log
