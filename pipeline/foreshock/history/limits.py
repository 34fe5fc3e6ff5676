"""The settings of each kind of connection. All are explicit, so that a server behaves as embedded mode does."""

import re

from foreshock.history.clients import Settings, StatementError
from foreshock.schemas.config.history import SqlConfig
from foreshock.schemas.config.root import Config

USER_QUERIES_AT_ONCE = 2
OWN_QUERIES_AT_ONCE = 6
_MB = 1 << 20

# These functions compare every part of one argument with every part of another, so a usual block of 65,000 rows can
# take them hours. ClickHouse looks at the time between blocks, so a query that names one gets small blocks.
SLOW_FUNCTIONS = re.compile("editDistance|levenshtein|jaro|similarity|fuzzyMatch", re.IGNORECASE)
SMALL_BLOCKS: Settings = {"max_block_size": 32}

WRITE_SETTINGS: Settings = {
    "async_insert": 0,  # a write must be on disk before its entries are trimmed from the log
    "optimize_on_insert": 0,  # the views drop repeats anyway, and looking for them here doubles an insert's cost
    "input_format_null_as_default": 1,
    "input_format_arrow_allow_missing_columns": 1,
    "max_partitions_per_insert_block": 0,  # no limit, or events with timestamps spread over years would block recording
    "max_bytes_before_external_group_by": 256 * _MB,
    "session_timezone": "UTC",
}
_QUERY_SETTINGS: Settings = {
    "session_timezone": "UTC",
    "date_time_input_format": "best_effort",
    "date_time_output_format": "iso",
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_escape_forward_slashes": 0,
    "output_format_arrow_string_as_string": 1,
    "wait_end_of_query": 1,  # else a server reports a late failure in the middle of a 200
    "do_not_merge_across_partitions_select_final": 1,  # rows that replace each other share a partition
}


def read_settings() -> Settings:
    """For our own queries. `readonly` comes last, since no setting can follow it."""
    return {**_QUERY_SETTINGS, "max_execution_time": 60, "max_memory_usage": 2048 * _MB, "readonly": 1}


def user_read_settings(config: Config) -> Settings:
    limits = config.sql
    return {
        **_QUERY_SETTINGS,
        "max_execution_time": limits.timeout_s,
        "max_memory_usage": limits.max_memory_mb * _MB,
        "max_result_rows": limits.max_rows,
        "max_result_bytes": limits.max_result_mb * _MB,
        "result_overflow_mode": "throw",
        "max_bytes_ratio_before_external_group_by": 0,  # spilling could fill the disk that the log is on
        "max_bytes_ratio_before_external_sort": 0,
        "max_threads": 4 if config.clickhouse else 1,  # in embedded mode, leave the other cores to the pipeline
        "readonly": 1,
    }


def explain_error(error: StatementError, limits: SqlConfig) -> str:
    """The error's message. If a limit caused it, the message names the setting to raise."""
    if error.name in ("TIMEOUT_EXCEEDED", "TOO_SLOW"):
        return explain_timeout(limits)
    if error.name == "MEMORY_LIMIT_EXCEEDED":
        return f"the query needs more than {limits.max_memory_mb} MB of memory; narrow it, or raise sql.max_memory_mb"
    if error.name == "TOO_MANY_ROWS_OR_BYTES":
        return (
            f"the answer is over the limit of {limits.max_rows:,} rows or {limits.max_result_mb} MB; "
            "add a LIMIT, or raise sql.max_rows or sql.max_result_mb"
        )
    return str(error)


def explain_timeout(limits: SqlConfig) -> str:
    return f"the query needs more than {limits.timeout_s} s; narrow its time range, or raise sql.timeout_s"
