-- What the pipeline rolled up: ten-second windows, and hours made from them.

CREATE TABLE IF NOT EXISTS stored_windows
(
    pool LowCardinality(String) COMMENT 'The replicas that share this load',
    time DateTime64(3, 'UTC') COMMENT 'When the ten seconds start' CODEC(DoubleDelta, ZSTD),
    counted_from LowCardinality(String) COMMENT 'gateway, client, engine or counters; empty if nothing reported',
    requests UInt64 COMMENT 'Requests that ended, whatever their status' CODEC(T64, ZSTD),
    ok UInt64 COMMENT 'Requests that succeeded' CODEC(T64, ZSTD),
    errors UInt64 COMMENT 'Requests that failed' CODEC(T64, ZSTD),
    timeouts UInt64 COMMENT 'Requests that timed out' CODEC(T64, ZSTD),
    rejections UInt64 COMMENT 'Requests that were turned away' CODEC(T64, ZSTD),
    slow UInt64 COMMENT 'Requests that missed the TTFT objective' CODEC(T64, ZSTD),
    input_tokens UInt64 COMMENT 'Prompt tokens, cached ones included' CODEC(T64, ZSTD),
    cached_tokens UInt64 COMMENT 'Prompt tokens from the prefix cache' CODEC(T64, ZSTD),
    output_tokens UInt64 COMMENT 'Tokens generated' CODEC(T64, ZSTD),
    cost_usd Nullable(Float64) COMMENT 'The cost that requests reported' CODEC(ZSTD),
    queue_ms_sum Float64 COMMENT 'Time that successful requests spent queued' CODEC(ZSTD),
    prefill_ms_sum Float64 COMMENT 'Time that successful requests spent in prefill' CODEC(ZSTD),
    decode_ms_sum Float64 COMMENT 'Time that successful requests spent decoding' CODEC(ZSTD),
    tool_ms_sum Float64 COMMENT 'Time that successful requests spent waiting for tools' CODEC(ZSTD),
    concurrency Nullable(Float64) COMMENT 'Mean requests in flight' CODEC(ZSTD),
    replicas Nullable(Float64) COMMENT 'Mean replicas serving' CODEC(ZSTD),
    waiting Nullable(Float64) COMMENT 'Mean requests queued, over all replicas' CODEC(ZSTD),
    running Nullable(Float64) COMMENT 'Mean requests being served, over all replicas' CODEC(ZSTD),
    kv_usage Nullable(Float64) COMMENT 'Mean share of the KV cache in use' CODEC(ZSTD),
    gpu_usage Nullable(Float64) COMMENT 'Mean GPU utilisation' CODEC(ZSTD),
    kv_usage_max Nullable(Float64) COMMENT 'The fullest KV cache' CODEC(ZSTD),
    preemptions Nullable(UInt64) COMMENT 'Preemptions' CODEC(T64, ZSTD),
    input_tokens_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of prompt length' CODEC(ZSTD(3)),
    output_tokens_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of output length' CODEC(ZSTD(3)),
    context_tokens_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of prompt plus output length' CODEC(ZSTD(3)),
    queue_ms_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of queue time' CODEC(ZSTD(3)),
    ttft_ms_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of time to first token' CODEC(ZSTD(3)),
    tpot_ms_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of time per output token' CODEC(ZSTD(3)),
    tool_ms_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of tool time' CODEC(ZSTD(3)),
    duration_ms_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of duration' CODEC(ZSTD(3)),
    tenant_requests Map(String, UInt64) COMMENT 'Requests of the heaviest tenants' CODEC(ZSTD(3)),
    tenant_input_tokens Map(String, UInt64) COMMENT 'Prompt tokens of the heaviest tenants' CODEC(ZSTD(3)),
    tenant_output_tokens Map(String, UInt64) COMMENT 'Tokens generated of the heaviest tenants' CODEC(ZSTD(3)),
    run LowCardinality(String) COMMENT 'The replay that made it; empty for the live service',
    rank UInt64 COMMENT 'Live beats replayed, then later beats earlier' CODEC(Delta, ZSTD),
    written DateTime64(3, 'UTC') DEFAULT now64(3) COMMENT 'When it was stored' CODEC(Delta, ZSTD),
    INDEX by_written written TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(rank)
PARTITION BY toYYYYMM(time)
ORDER BY (pool, time)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60,
    index_granularity = 1024
COMMENT 'Internal: with repeats. Query windows instead';

CREATE VIEW IF NOT EXISTS windows AS
SELECT * EXCEPT (rank, written) FROM stored_windows FINAL
COMMENT 'Ten seconds of one pool';

CREATE TABLE IF NOT EXISTS stored_rollups
(
    pool LowCardinality(String) COMMENT 'The replicas that share this load',
    time DateTime64(3, 'UTC') COMMENT 'When the hour starts' CODEC(DoubleDelta, ZSTD),
    windows UInt64 COMMENT 'Of its 360 windows, those in which anything reported' CODEC(ZSTD),
    requests UInt64 COMMENT 'Requests that ended, whatever their status' CODEC(T64, ZSTD),
    ok UInt64 COMMENT 'Requests that succeeded' CODEC(T64, ZSTD),
    errors UInt64 COMMENT 'Requests that failed' CODEC(T64, ZSTD),
    timeouts UInt64 COMMENT 'Requests that timed out' CODEC(T64, ZSTD),
    rejections UInt64 COMMENT 'Requests that were turned away' CODEC(T64, ZSTD),
    slow UInt64 COMMENT 'Requests that missed the TTFT objective' CODEC(T64, ZSTD),
    input_tokens UInt64 COMMENT 'Prompt tokens, cached ones included' CODEC(T64, ZSTD),
    cached_tokens UInt64 COMMENT 'Prompt tokens from the prefix cache' CODEC(T64, ZSTD),
    output_tokens UInt64 COMMENT 'Tokens generated' CODEC(T64, ZSTD),
    cost_usd Nullable(Float64) COMMENT 'The cost that requests reported' CODEC(ZSTD),
    queue_ms_sum Float64 COMMENT 'Time that successful requests spent queued' CODEC(ZSTD),
    prefill_ms_sum Float64 COMMENT 'Time that successful requests spent in prefill' CODEC(ZSTD),
    decode_ms_sum Float64 COMMENT 'Time that successful requests spent decoding' CODEC(ZSTD),
    tool_ms_sum Float64 COMMENT 'Time that successful requests spent waiting for tools' CODEC(ZSTD),
    concurrency Nullable(Float64) COMMENT 'Mean requests in flight' CODEC(ZSTD),
    replicas Nullable(Float64) COMMENT 'Mean replicas serving' CODEC(ZSTD),
    waiting Nullable(Float64) COMMENT 'Mean requests queued, over all replicas' CODEC(ZSTD),
    running Nullable(Float64) COMMENT 'Mean requests being served, over all replicas' CODEC(ZSTD),
    kv_usage Nullable(Float64) COMMENT 'Mean share of the KV cache in use' CODEC(ZSTD),
    gpu_usage Nullable(Float64) COMMENT 'Mean GPU utilisation' CODEC(ZSTD),
    kv_usage_max Nullable(Float64) COMMENT 'The fullest KV cache' CODEC(ZSTD),
    preemptions Nullable(UInt64) COMMENT 'Preemptions' CODEC(T64, ZSTD),
    input_tokens_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of prompt length' CODEC(ZSTD(3)),
    output_tokens_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of output length' CODEC(ZSTD(3)),
    context_tokens_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of prompt plus output length' CODEC(ZSTD(3)),
    queue_ms_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of queue time' CODEC(ZSTD(3)),
    ttft_ms_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of time to first token' CODEC(ZSTD(3)),
    tpot_ms_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of time per output token' CODEC(ZSTD(3)),
    tool_ms_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of tool time' CODEC(ZSTD(3)),
    duration_ms_histogram Map(UInt16, UInt64) COMMENT 'Requests by bucket of duration' CODEC(ZSTD(3)),
    tenant_requests Map(String, UInt64) COMMENT 'Requests of the heaviest tenants' CODEC(ZSTD(3)),
    tenant_input_tokens Map(String, UInt64) COMMENT 'Prompt tokens of the heaviest tenants' CODEC(ZSTD(3)),
    tenant_output_tokens Map(String, UInt64) COMMENT 'Tokens generated of the heaviest tenants' CODEC(ZSTD(3))
)
ENGINE = ReplacingMergeTree(windows)
PARTITION BY toYear(time)
ORDER BY (pool, time)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60,
    index_granularity = 256
COMMENT 'Internal: with repeats, and without the newest hours. Query rollups instead';

CREATE TABLE IF NOT EXISTS stored_rollup_mark
(
    written DateTime64(3, 'UTC') COMMENT 'Windows stored before this are in stored_rollups'
)
ENGINE = ReplacingMergeTree(written)
ORDER BY ()
SETTINGS allow_suspicious_primary_key = 1
COMMENT 'Internal: how far rolling up has got';

CREATE VIEW IF NOT EXISTS pending_hours AS
SELECT DISTINCT pool, toDateTime64(toStartOfHour(time), 3, 'UTC') AS time
FROM stored_windows
WHERE written >= (SELECT max(written) FROM stored_rollup_mark)
COMMENT 'Internal: hours whose windows have changed since they were last rolled up';

-- An hour is always made afresh from its windows. Adding to it would count a repeated write twice.
CREATE VIEW IF NOT EXISTS pending_rollups AS
WITH arraySlice(mapKeys(mapReverseSort(
    (_, tokens) -> tokens, mapAdd(sumMap(w.tenant_input_tokens), sumMap(w.tenant_output_tokens))
)), 1, 20) AS heaviest
SELECT
    w.pool AS pool,
    toDateTime64(toStartOfHour(w.time), 3, 'UTC') AS time,
    countIf(w.counted_from != '' OR w.replicas > 0) AS windows,
    sum(w.requests) AS requests,
    sum(w.ok) AS ok,
    sum(w.errors) AS errors,
    sum(w.timeouts) AS timeouts,
    sum(w.rejections) AS rejections,
    sum(w.slow) AS slow,
    sum(w.input_tokens) AS input_tokens,
    sum(w.cached_tokens) AS cached_tokens,
    sum(w.output_tokens) AS output_tokens,
    sum(w.cost_usd) AS cost_usd,
    sum(w.queue_ms_sum) AS queue_ms_sum,
    sum(w.prefill_ms_sum) AS prefill_ms_sum,
    sum(w.decode_ms_sum) AS decode_ms_sum,
    sum(w.tool_ms_sum) AS tool_ms_sum,
    avg(w.concurrency) AS concurrency,
    avg(w.replicas) AS replicas,
    avg(w.waiting) AS waiting,
    avg(w.running) AS running,
    avg(w.kv_usage) AS kv_usage,
    avg(w.gpu_usage) AS gpu_usage,
    max(w.kv_usage_max) AS kv_usage_max,
    sum(w.preemptions) AS preemptions,
    sumMap(w.input_tokens_histogram) AS input_tokens_histogram,
    sumMap(w.output_tokens_histogram) AS output_tokens_histogram,
    sumMap(w.context_tokens_histogram) AS context_tokens_histogram,
    sumMap(w.queue_ms_histogram) AS queue_ms_histogram,
    sumMap(w.ttft_ms_histogram) AS ttft_ms_histogram,
    sumMap(w.tpot_ms_histogram) AS tpot_ms_histogram,
    sumMap(w.tool_ms_histogram) AS tool_ms_histogram,
    sumMap(w.duration_ms_histogram) AS duration_ms_histogram,
    mapFilter((tenant, _) -> has(heaviest, tenant), sumMap(w.tenant_requests)) AS tenant_requests,
    mapFilter((tenant, _) -> has(heaviest, tenant), sumMap(w.tenant_input_tokens)) AS tenant_input_tokens,
    mapFilter((tenant, _) -> has(heaviest, tenant), sumMap(w.tenant_output_tokens)) AS tenant_output_tokens
FROM windows AS w
WHERE (w.pool, toStartOfHour(w.time)) IN (SELECT pool, toStartOfHour(time) FROM pending_hours)
GROUP BY pool, time
COMMENT 'Internal: the rollups of pending_hours';

-- Without the parentheses, ClickHouse before 26.7 takes COMMENT for the table's alias. They are not stored.
CREATE VIEW IF NOT EXISTS rollups AS
SELECT * FROM stored_rollups FINAL WHERE (pool, time) NOT IN (SELECT pool, time FROM pending_hours)
UNION ALL
(SELECT * FROM pending_rollups)
COMMENT 'One hour of one pool, always up to date with its windows';

CREATE VIEW IF NOT EXISTS distributions
(
    pool String COMMENT 'The replicas that share this load',
    time DateTime64(3, 'UTC') COMMENT 'When the window starts',
    measure String COMMENT 'What was measured, such as ttft_ms or input_tokens',
    value Float64 COMMENT 'Within 0.8% of the value of each request counted here',
    count UInt64 COMMENT 'How many requests'
) AS
SELECT pool, time, measure, if(bucket = 0, 0, 0.01 * pow(1.016, bucket - 1)) AS value, count
FROM (
    SELECT pool, time, 'input_tokens' AS measure, input_tokens_histogram AS histogram FROM windows
    UNION ALL
    SELECT pool, time, 'output_tokens' AS measure, output_tokens_histogram AS histogram FROM windows
    UNION ALL
    SELECT pool, time, 'context_tokens' AS measure, context_tokens_histogram AS histogram FROM windows
    UNION ALL
    SELECT pool, time, 'queue_ms' AS measure, queue_ms_histogram AS histogram FROM windows
    UNION ALL
    SELECT pool, time, 'ttft_ms' AS measure, ttft_ms_histogram AS histogram FROM windows
    UNION ALL
    SELECT pool, time, 'tpot_ms' AS measure, tpot_ms_histogram AS histogram FROM windows
    UNION ALL
    SELECT pool, time, 'tool_ms' AS measure, tool_ms_histogram AS histogram FROM windows
    UNION ALL
    SELECT pool, time, 'duration_ms' AS measure, duration_ms_histogram AS histogram FROM windows
)
ARRAY JOIN mapKeys(histogram) AS bucket, mapValues(histogram) AS count
COMMENT 'The histograms of windows, for quantileExactWeighted(0.95)(value, count)';

CREATE VIEW IF NOT EXISTS hourly_distributions
(
    pool String COMMENT 'The replicas that share this load',
    time DateTime64(3, 'UTC') COMMENT 'When the hour starts',
    measure String COMMENT 'What was measured, such as ttft_ms or input_tokens',
    value Float64 COMMENT 'Within 0.8% of the value of each request counted here',
    count UInt64 COMMENT 'How many requests'
) AS
SELECT pool, time, measure, if(bucket = 0, 0, 0.01 * pow(1.016, bucket - 1)) AS value, count
FROM (
    SELECT pool, time, 'input_tokens' AS measure, input_tokens_histogram AS histogram FROM rollups
    UNION ALL
    SELECT pool, time, 'output_tokens' AS measure, output_tokens_histogram AS histogram FROM rollups
    UNION ALL
    SELECT pool, time, 'context_tokens' AS measure, context_tokens_histogram AS histogram FROM rollups
    UNION ALL
    SELECT pool, time, 'queue_ms' AS measure, queue_ms_histogram AS histogram FROM rollups
    UNION ALL
    SELECT pool, time, 'ttft_ms' AS measure, ttft_ms_histogram AS histogram FROM rollups
    UNION ALL
    SELECT pool, time, 'tpot_ms' AS measure, tpot_ms_histogram AS histogram FROM rollups
    UNION ALL
    SELECT pool, time, 'tool_ms' AS measure, tool_ms_histogram AS histogram FROM rollups
    UNION ALL
    SELECT pool, time, 'duration_ms' AS measure, duration_ms_histogram AS histogram FROM rollups
)
ARRAY JOIN mapKeys(histogram) AS bucket, mapValues(histogram) AS count
COMMENT 'The histograms of rollups, for quantileExactWeighted(0.95)(value, count)';

-- Whole hours come from the rollups and the two ragged ends from windows.
CREATE VIEW IF NOT EXISTS quantiles AS
WITH
    toDateTime64({since:DateTime64(3, 'UTC')}, 3, 'UTC') AS range_start,
    toDateTime64({until:DateTime64(3, 'UTC')}, 3, 'UTC') AS range_end,
    toStartOfHour(range_start + toIntervalMillisecond(3599999)) AS hours_start,
    toStartOfHour(range_end) AS hours_end
SELECT
    pool,
    measure,
    sum(count) AS requests,
    quantileExactWeighted(0.5)(value, count) AS p50,
    quantileExactWeighted(0.9)(value, count) AS p90,
    quantileExactWeighted(0.95)(value, count) AS p95,
    quantileExactWeighted(0.99)(value, count) AS p99
FROM (
    SELECT * FROM hourly_distributions WHERE time >= hours_start AND time < hours_end
    UNION ALL
    SELECT * FROM distributions
    WHERE time >= range_start AND time < range_end AND (time < hours_start OR time >= hours_end)
)
GROUP BY pool, measure
COMMENT 'True quantiles of every measure over a range: SELECT * FROM quantiles(since = ..., until = ...)';
