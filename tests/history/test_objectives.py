from foreshock.schemas.outcome import Outcome
from tests.support.history import HOUR, quota_status, status

OBJECTIVES = {"ttft_p95_ms": 1000, "tpot_p95_ms": 50, "duration_p95_ms": 8000}


def test_a_providers_model_has_a_quota_and_no_replica_counts(any_history):
    statuses = [quota_status("quota", HOUR, 1.3), status("quota-less", HOUR, tpot_objective_ms=50)]
    any_history.write_outcome(Outcome(statuses=statuses))

    rows = any_history.rows(
        "SELECT replicas_starting, replicas_wanted, quota_tokens_per_minute, quota_tokens_needed, tpot_objective_ms "
        "FROM statuses WHERE pool LIKE 'quota%' ORDER BY pool"
    )

    assert [list(row.values()) for row in rows] == [[None, None, 450_000, 900_000, None], [0, 1, None, None, 50]]
