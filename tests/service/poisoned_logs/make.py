"""Writes the logs on which release 0.1.0 dies at every start. It needs that release's code:

PYTHONPATH=OLD_CHECKOUT/pipeline .venv/bin/python tests/service/poisoned_logs/make.py
"""

import json
import lzma
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

HERE = Path(__file__).parent
REQUEST = {"pool": "chat", "input_tokens": 500, "output_tokens": 100, "ttft_ms": 150, "duration_ms": 3150}


def far_expiry():
    """Policies expire after the year 2100. They were written, and could not be read."""
    now_s = time.time()
    return {"ladder": {"expires_after_s": 9_999_999_999}}, [REQUEST | {"time": now_s - 40 + n} for n in range(40)]


def huge_count():
    """Answers of no length make the replica count grow until it cannot be encoded."""
    chance, start_s, events = random.Random(1), time.time() // 60 * 60 - 7 * 3600, []
    engine = {"pool": "chat", "type": "engine", "replica": "a", "waiting": 0, "max_running": 64, "kv_tokens": 100_000}
    for at_s in range(0, 7 * 3600, 10):
        gauges = {"running": chance.randint(1, 3), "kv_usage": round(chance.uniform(0.01, 0.03), 3)}
        events.append(REQUEST | {"time": start_s + at_s, "output_tokens": 100 * (at_s < 900)})
        events.append(engine | gauges | {"time": start_s + at_s})
    return {"pools": {"chat": {"max_replicas": 8}}, "checkpoint_s": 1}, events


def run_until_it_dies(folder, settings, events):
    (folder / "settings.yaml").write_text(json.dumps(settings))
    options = ["--config", folder / "settings.yaml", "--data-dir", folder, "--listen", "127.0.0.1:0"]
    service = subprocess.Popen([sys.executable, "-m", "foreshock", "run", *options])
    send = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    try:
        for _ in range(300):
            with suppress(OSError, ValueError):
                url = json.loads((folder / "service.lock").read_text())["url"]
                send(f"{url}/readyz")
                break
            time.sleep(1)
        with suppress(OSError):
            for start in range(0, len(events), 120):
                send(f"{url}/v1/events", "\n".join(map(json.dumps, events[start : start + 120])).encode())
                time.sleep(1)
        assert service.wait(120)
    finally:
        service.kill()


if __name__ == "__main__":
    for case in (far_expiry, huge_count):
        with tempfile.TemporaryDirectory() as name:
            run_until_it_dies(Path(name), *case())
            with closing(sqlite3.connect(Path(name, "log.sqlite"), isolation_level=None)) as log:
                newest = "SELECT offset FROM entries WHERE topic = 'results' ORDER BY offset DESC LIMIT 4"
                log.execute(f"DELETE FROM entries WHERE topic = 'results' AND offset NOT IN ({newest})")
                log.execute(f"VACUUM INTO '{name}/small.sqlite'")
            (HERE / f"{case.__name__}.sqlite.xz").write_bytes(lzma.compress(Path(name, "small.sqlite").read_bytes()))
