-- Objectives on time per token and on duration, and providers' quotas.

ALTER TABLE stored_statuses
    ADD COLUMN IF NOT EXISTS tpot_objective_ms Nullable(Float64)
        COMMENT 'The objective on time per output token, if there was one' CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS duration_objective_ms Nullable(Float64)
        COMMENT 'The objective on duration, if there was one' CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS limits_reported Bool DEFAULT true
        COMMENT 'False if neither KV size nor slots were known, which widens the range' CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS has_quota Bool
        COMMENT 'The pool is a model at a provider, so it has a quota and no replicas' CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS quota_tokens_per_minute Nullable(Float64)
        COMMENT 'The quota on input and output tokens together' CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS quota_requests_per_minute Nullable(Float64)
        COMMENT 'The quota on requests' CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS quota_tokens_needed Nullable(UInt64)
        COMMENT 'The tokens a minute that demand calls for, with headroom' CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS quota_requests_needed Nullable(UInt64)
        COMMENT 'The requests a minute that demand calls for, with headroom' CODEC(ZSTD);

ALTER TABLE stored_statuses
    COMMENT COLUMN binding 'The lowest ceiling: kv, slots, prefill, decode, tpot, duration, token_quota or request_quota',
    COMMENT COLUMN ttft_objective_ms 'The objective on time to first token';

ALTER TABLE stored_windows COMMENT COLUMN slow 'Requests that missed an objective';

ALTER TABLE stored_rollups COMMENT COLUMN slow 'Requests that missed an objective';

ALTER TABLE windows COMMENT COLUMN slow 'Requests that missed an objective';

ALTER TABLE rollups COMMENT COLUMN slow 'Requests that missed an objective';

-- A view keeps the columns that it was made with. The table cannot hold NULL in these two counts, so the view says it.
CREATE OR REPLACE VIEW statuses AS
SELECT * EXCEPT rank REPLACE (
    if(has_quota, NULL, replicas_starting) AS replicas_starting,
    if(has_quota, NULL, replicas_wanted) AS replicas_wanted
)
FROM stored_statuses FINAL
COMMENT 'Load, capacity and advice for one pool, every ten seconds';
