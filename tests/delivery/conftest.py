import pytest

from tests.support import receivers
from tests.support.delivery import open_harness
from tests.support.receivers import alertmanager  # noqa: F401


@pytest.fixture
async def harness(tmp_path):
    async with open_harness(tmp_path) as opened:
        yield opened


def _stand_in(kind):
    @pytest.fixture
    def running(harness):
        with kind(harness.clock) as stand_in:
            yield stand_in
        assert stand_in.faults == []

    return running


pagerduty = _stand_in(receivers.PagerDuty)
slack = _stand_in(receivers.Slack)
webhook = _stand_in(receivers.SignedWebhook)
