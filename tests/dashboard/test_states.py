"""What the pages say when things are missing."""

import pytest

from foreshock.web.dashboard import fleet, incident
from tests.support.history import HOUR, alert, status

WARNING = alert("main", "a", HOUR, tier="scale", page=False)


@pytest.mark.parametrize(
    ("activity", "alerts", "is_behind", "state"),
    [
        ("active", [], False, "healthy"),
        ("idle", [], False, "idle"),
        ("partial", [], False, "partial"),
        ("no_data", [WARNING], False, "no_data"),
        ("active", [], True, "behind"),
        ("active", [WARNING], False, "warning"),
        ("partial", [alert("main", "b", HOUR)], False, "suffering"),
    ],
)
def test_only_a_pool_known_to_be_well_is_healthy(activity, alerts, is_behind, state):
    live = {"main": fleet.LivePool(status("main", HOUR, activity, alerts=alerts), is_behind)}

    found = fleet.page(None, live, configured=["main", "never seen"])

    assert ([pool["state"] for pool in found["pools"]], found["silent"]) == ([state], ["never seen"])


def test_a_firing_incident_is_shown_without_history():
    live = {"main": fleet.LivePool(status("main", HOUR + 60, alerts=[WARNING]), is_behind=False)}

    assert [change["summary"] for change in incident.page(None, "a", live)["changes"]] == ["Slow"]
