"""Which alert of an incident holds its page."""

import pytest

from foreshock.schemas.controls import Silence
from tests.support.live import Live, gateway

RULES = {"errors": {"hold_s": 10, "clear_s": 10}, "ttft_breach": {"hold_s": 60, "clear_s": 10}}
TROUBLE = gateway(status="error"), gateway(ttft_ms=3000)


def silence(live, for_s, **matching):
    live.apply(Silence(time=live.wall_s, id="s", pool="main", author="ada", expires=live.wall_s + for_s, **matching))


def test_silencing_one_kind_leaves_the_page_to_another_and_its_end_pages_nobody():
    live = Live(rules=RULES)
    silence(live, 150, kind="errors")
    live.run(200, *TROUBLE)

    assert live.first("errors").would_page
    assert [page.kind for page in live.pages] == ["ttft_breach"]
    assert live.latest("errors").muted is None


def test_silencing_the_kind_that_has_paged_lets_another_page():
    live = Live(rules=RULES).run(120, *TROUBLE)
    silence(live, 600, kind="errors")
    assert [page.kind for page in live.run(20, *TROUBLE).pages] == ["errors", "ttft_breach"]


@pytest.mark.parametrize("matching", [{}, {"tier": "degrade"}])
def test_silencing_them_all_pages_nobody_until_it_ends(matching):
    live = Live(rules=RULES)
    silence(live, 150, **matching)
    assert not live.run(140, *TROUBLE).pages
    assert len(live.run(30, *TROUBLE).pages) == 1


def test_a_resolve_has_none_of_the_firings_figures():
    live = Live(rules=RULES).run(60, gateway(status="error")).run(120, gateway())
    over = live.latest("errors", "resolved")

    assert live.first("errors").evidence
    assert (over.evidence, over.impact, over.automation, over.replicas) == ([], "", "", None)
