"""The allow-lists of tables and functions for users' queries."""

TABLE_FUNCTIONS = ("quantiles", "numbers", "numbers_mt", "zeros", "generate_series", "generateSeries")

_OURS = "(SELECT * EXCEPT (path, data_paths, metadata_path) FROM system.{} WHERE database = currentDatabase())"
# Each allowed system table, and the expression that replaces it in a query.
SYSTEM_TABLES = {name: _OURS.format(name) for name in ("tables", "columns", "parts")} | {
    name: f"system.{name}" for name in ("functions", "numbers", "numbers_mt", "one")
}

# Those of `names` that ClickHouse knows as functions. An alias is judged by the function behind it.
KNOWN_FUNCTIONS = """
SELECT called.name, 'scalar', meant.name, if(meant.is_aggregate, 'Aggregate Functions', meant.categories)
FROM system.functions AS called
LEFT JOIN system.functions AS meant ON meant.name = if(called.alias_to = '', called.name, called.alias_to)
WHERE lower(called.name) IN {names:Array(String)}
UNION ALL
SELECT name, 'table', name, '' FROM system.table_functions WHERE lower(name) IN {names:Array(String)}
"""

# ClickHouse's own categories whose functions only compute. Left out: dictionaries, AI and machine learning (network,
# files), introspection, encryption, geography, and Other, which mixes conveniences with file() and server settings.
_CATEGORIES = (
    "Aggregate Functions,Arithmetic,Arrays,Bit,Bitmap,Comparison,Conditional,Dates and Times,Distance,Encoding,"
    "Financial,Hash,IP Address,JSON,Logical,Map,Mathematical,Null,Random Number,Rounding,String,String Replacement,"
    "String Search,String Splitting,Time Window,Tuple,Type Conversion,ULID,URL,UUID"
)
_FUNCTIONS = (
    "bar byteSize caseWithExpression countDigits currentDatabase currentUser digits finalizeAggregation "
    "formatReadableDecimalSize formatReadableQuantity formatReadableSize formatReadableTimeDelta identity ignore "
    "initializeAggregation isConstant materialize minSampleSizeContinuous minSampleSizeConversion nested "
    "parseReadableSize parseTimeDelta revision rowNumberInAllBlocks runningConcurrency seriesDecomposeSTL "
    "seriesOutliersDetectTukey sleep sleepEachRow throwIf toTypeName transform uptime version"
)


def is_allowed(name: str, kind: str, meant: str, category: str) -> bool:
    if kind == "table":
        return name in TABLE_FUNCTIONS
    return category in _CATEGORIES.split(",") or meant in _FUNCTIONS.split()
