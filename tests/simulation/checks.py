"""Holds what a run's callers and receivers saw against its plan. Each check yields what is wrong, in words."""

import json
import math
from collections import Counter
from tempfile import TemporaryDirectory

import pyarrow as pa
from prometheus_client.parser import text_string_to_metric_families

from foreshock.history.store import History
from foreshock.schemas.bounds import REPLICAS_MAX
from foreshock.schemas.columns import Batch
from foreshock.schemas.config.loading import config_from
from tests.simulation.plan import MINUTE, RECEIVERS
from tests.simulation.traffic import SETTINGS

_RESOLVED_WITHIN_S = 9 * MINUTE
_NUMBER_MAX = 1e12
_SIGNED = ("growth_per_min",)
_SHARES = ("share", "kv_usage", "slow_ratio", "error_ratio", "timeout_ratio", "rejected_ratio", "kv_usage_ratio")


def problems(world):
    return [*world.errors, *_stored_once(world), *_pages(world), *_numbers(world), *_recovered(world)]


def _stored_once(world):
    """Every write that history took goes into a real ClickHouse, whose view is what must hide the repeats."""
    with TemporaryDirectory() as folder, History.open(config_from({"data_dir": folder})) as history:
        for half in (world.history.batches[::2], world.history.batches[1::2]):  # so that repeats meet across inserts
            history.write_batch(Batch(pa.concat_tables(batch.events for batch in half).combine_chunks()))
        stored = Counter(row["id"] for row in history.rows("SELECT id FROM requests"))
    wrong = {
        "acknowledged but not stored": world.acknowledged - stored.keys(),
        "stored twice": {name for name, count in stored.items() if count > 1},
        "stored but never sent": stored.keys() - world.sent,
        "rejected": {reject.reason for batch in world.history.batches for reject in batch.rejects},
    }
    yield from (f"{len(names)} events {what}, such as {min(names)}" for what, names in wrong.items() if names)


def _pages(world):
    plan = world.plan
    for receiver in RECEIVERS:
        pages = [page for page in world.receivers.pages if page.receiver == receiver]
        yield from (f"never resolved: {page}" for page in pages if page.closed_s is None)
        for breach in plan.breaches:
            its = [page for page in pages if page.pool == breach.target and breach.covers(page.opened_s)]
            pages = [page for page in pages if page not in its]
            if len(its) != 1:
                yield f"{len(its)} pages to {receiver} for {breach}: {its}"
            elif its[0].closed_s and not 0 <= its[0].closed_s - breach.end_s <= _RESOLVED_WITHIN_S:
                yield f"resolved at the wrong time: {its[0]} for {breach}"
        yield from (f"a page without a breach: {page}" for page in pages if not _is_a_true_log_alarm(page, plan))


def _is_a_true_log_alarm(page, plan):
    outages = (each for each in plan.faults if each.kind == "history")
    is_backed_up = any(each.start_s <= page.opened_s <= each.end_s + _RESOLVED_WITHIN_S for each in outages)
    return page.summary.startswith("log_filling") and plan.log_max_mb < 100 and is_backed_up


def _numbers(world):
    wrong = {}
    for at_s, path, status, text in world.answers:
        if status not in (None, 200, 404, 409, 503):
            wrong.setdefault(path, f"{path} answered {status} at {at_s:.0f} s")
        for name, value in _served(path, text) if status == 200 else ():
            low, high = _bounds(name, path)
            if not low <= value <= high:
                wrong.setdefault(name, f"{path} served {name} = {value} at {at_s:.0f} s")
    for status in (status for outcome in world.history.outcomes for status in outcome.statuses):
        for name, value in _leaves(status.assessment.model_dump()):
            low, high = _bounds(name, "")
            if not low <= value <= high:
                wrong.setdefault(name, f"the status of {status.pool} at {status.time} has {name} = {value}")
    return wrong.values()


def _served(path, text):
    if path == "/metrics":
        ours = "\n".join(line for line in text.splitlines() if "pool=" in line)
        return [(each.name, each.value) for family in text_string_to_metric_families(ours) for each in family.samples]
    return _leaves(json.loads(text)) if path.startswith("/v1/") else ()


def _leaves(value, name=""):
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(each, name)
    elif isinstance(value, int | float):
        yield name, value


def _bounds(name, path):
    if name == "replicas" and path.endswith("/scale"):
        settings = SETTINGS[path.split("/")[3]]
        return settings.get("min_replicas", 1), settings.get("max_replicas", REPLICAS_MAX)
    if name.endswith(_SHARES):
        return 0, math.nextafter(1, 2)
    return -_NUMBER_MAX * (name in _SIGNED), _NUMBER_MAX


def _recovered(world):
    """Long after the last fault, everything must be served again."""
    for path, (status, text) in {path: answer for _, path, *answer in world.answers}.items():
        if status != (409 if path == "/v1/pools/provider/scale" else 200):
            yield f"at the end {path} answered {status}: {text}"
        elif path.endswith("/policy") and json.loads(text)["level"]:
            yield f"at the end {path} is still degraded"
