import re

import pytest

from foreshock.cli.main import COMMANDS
from foreshock.delivery.runbooks import runbook_for
from foreshock.resources import ALERTS_DIR, SQL_DIR
from foreshock.schemas.config.loading import config_from

RUNBOOKS = sorted((ALERTS_DIR / "runbooks").glob("*.md"))
PAGES = [*sorted(ALERTS_DIR.glob("*.md")), *RUNBOOKS]


def test_each_kind_of_alert_has_a_runbook_and_each_runbook_a_kind():
    assert {page.stem for page in RUNBOOKS} == {*config_from({}).rules, "test"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_commands_and_queries_of_a_page_exist(page):
    text = page.read_text()

    assert [link for link in re.findall(r"\]\(([^)]+)\)", text) if not (page.parent / link).exists()] == []
    assert set(re.findall(r"\bforeshock ([a-z-]+)", text)) <= COMMANDS.keys()
    assert set(re.findall(r"\bforeshock sql (\w+)", text)) <= {query.stem for query in SQL_DIR.glob("queries/*.sql")}


def test_a_providers_model_gets_no_runbook_about_hardware():
    of_engines = {"hot_replica", "kv_pressure", "limit_reached", "slow_cold_start", "stalled"}
    books = {runbook_for(kind, has_quota=True) for kind in config_from({}).rules.keys() - of_engines}

    assert books <= {page.stem for page in PAGES}
    assert [page.stem for page in PAGES if page.stem in books and re.search("replica|GPU", page.read_text())] == []
