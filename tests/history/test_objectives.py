from foreshock.history.latencies import judged_sql, missed_sql
from foreshock.schemas.columns import Batch
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.outcome import Outcome
from tests.support.history import HOUR, quota_status, status
from tests.support.pools import scripted, watch

OBJECTIVES = {"ttft_p95_ms": 1000, "tpot_p95_ms": 50, "duration_p95_ms": 8000}


def test_a_providers_model_has_a_quota_and_no_replica_counts(any_history):
    statuses = [quota_status("quota", HOUR, 1.3), status("quota-less", HOUR, tpot_objective_ms=50)]
    any_history.write_outcome(Outcome(statuses=statuses))

    rows = any_history.rows(
        "SELECT replicas_starting, replicas_wanted, quota_tokens_per_minute, quota_tokens_needed, tpot_objective_ms "
        "FROM statuses WHERE pool LIKE 'quota%' ORDER BY pool"
    )

    assert [list(row.values()) for row in rows] == [[None, None, 450_000, 900_000, None], [0, 1, None, None, 50]]


def test_sql_and_the_pipeline_agree_on_which_requests_are_slow(any_history):
    requests = [
        {"time": 1, "status": each, "ttft_ms": ttft_ms, "duration_ms": ms, "tool_ms": tool_ms, "output_tokens": tokens}
        for each in ("ok", "error", "timeout", "rejected", "cancelled")
        for ttft_ms in (None, 200, 1500)
        for ms in (None, 2000, 9000)
        for tool_ms in (None, 1500)
        for tokens in (None, 1, 20, 500)
    ]
    events = scripted([each | {"id": str(number)} for number, each in enumerate(requests)])
    any_history.write_batch(Batch(events))
    objectives = PoolConfig(**OBJECTIVES).objectives

    (row,) = any_history.rows(
        f"SELECT countIf({missed_sql(objectives)}) AS slow, countIf({judged_sql(objectives)}) AS judged "
        "FROM requests WHERE pool = 'main'"
    )

    assert row["judged"] > row["slow"] == sum(window.slow for window in watch(events, **OBJECTIVES).windows)
