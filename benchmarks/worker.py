"""One whole Foreshock worker reading a topic: `python worker.py RESULT_FILE SETTINGS_JSON EVENTS`.

The stopwatch runs from just before the first event reaches the log until the last is analysed and in history.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from prometheus_client import REGISTRY

from foreshock.schemas.config.loading import config_from
from foreshock.service.memory import tune_allocator, tune_gc
from foreshock.service.running import running

_P95S = """
    SELECT concat(pool, '/', toString(toUnixTimestamp(time))) AS name, quantileExactWeighted(0.95)(value, count) AS p95
    FROM distributions WHERE measure = 'ttft_ms' GROUP BY name
"""


async def measure(settings: dict[str, object], events: int) -> dict[str, object]:
    tune_allocator()  # as `foreshock run` does
    async with running(config_from(settings)) as service:
        tune_gc()
        started = time.perf_counter(), time.process_time()
        while (logged := _logged_events()) < events:
            if not logged:
                started = time.perf_counter(), time.process_time()
            await asyncio.sleep(0.05)
        await service.settle()
        wall_s, cpu_s = time.perf_counter() - started[0], time.process_time() - started[1]
        history = service.backend.history
        stored = history.rows("SELECT count() AS stored FROM requests")[0]["stored"]
        return {
            "events": stored,
            "wall_s": wall_s,
            "cpu_s": cpu_s,
            "p95s": {r["name"]: r["p95"] for r in history.rows(_P95S)},
        }


def _logged_events() -> float:
    (counter,) = REGISTRY.restricted_registry(["foreshock_log_events_total"]).collect()
    return counter.samples[0].value


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(asyncio.run(measure(json.loads(sys.argv[2]), int(sys.argv[3])))))
