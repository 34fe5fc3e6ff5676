"""Makes one recording: what the client saw, what the workers' metrics said, and how busy the machine was."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import TextIO

import aiohttp
import numpy as np

from benchmarks.dynamo.plan import Arrival, Plan
from benchmarks.dynamo.servers import FRONTEND_PORT, HOST, raise_loopback, require_alive, serving, worker_ports
from benchmarks.measuring import cpu_s
from foreshock.ingest.engines.sources import configured_sources
from foreshock.schemas.config.root import Config

PLAN, REQUESTS, ENGINES, MACHINE, STARTED = "plan.json", "requests.jsonl", "engines.jsonl", "machine.jsonl", "started"
SAMPLE_EVERY_S = 5
_FRONTEND = f"http://{HOST}:{FRONTEND_PORT}"
_VOCABULARY = 50_000
_READY_WITHIN_S, _ANSWER_WITHIN_S = 60, 600
_PROBE_S = 0.025  # about one of the mock's steps


class Client:
    def __init__(self, plan: Plan, session: aiohttp.ClientSession) -> None:
        self._plan, self._session, self._random = plan, session, np.random.default_rng(plan.seed)

    async def ask(self, arrival: Arrival) -> dict[str, object]:
        """One streamed completion, as a native event. The prompt is random token ids, so no prefix is cached."""
        body = {
            "model": self._plan.pool,
            "prompt": self._random.integers(_VOCABULARY, size=arrival.input_tokens).tolist(),
            "max_tokens": arrival.output_tokens,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        seen: dict[str, object] = {}
        chunks, sent_s = [], time.monotonic()
        try:
            async with self._session.post(f"{_FRONTEND}/v1/completions", json=body, raise_for_status=True) as answer:
                async for chunk in answer.content.iter_any():
                    if not seen and b'"choices"' in chunk:
                        seen["ttft_ms"] = round((time.monotonic() - sent_s) * 1000, 1)
                    chunks.append(chunk)
            usage = json.loads(b"".join(chunks).rsplit(b"data: ", 2)[-2])["usage"]
            seen |= {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]}
        except (aiohttp.ClientError, TimeoutError, LookupError, TypeError, ValueError):
            seen["status"] = "error"
        duration_ms = round((time.monotonic() - sent_s) * 1000, 1)
        return {"time": round(time.time(), 3), "pool": self._plan.pool, "duration_ms": duration_ms, **seen}

    async def play(self, out: TextIO) -> None:
        """In open loop: a slow answer delays no later request."""

        async def send(arrival: Arrival) -> None:
            print(json.dumps(await self.ask(arrival)), file=out, flush=True)

        started_s = time.monotonic()
        async with asyncio.TaskGroup() as requests:
            for arrival in self._plan.arrivals():
                await asyncio.sleep(started_s + arrival.at_s - time.monotonic())
                requests.create_task(send(arrival))


async def record(plan: Plan, folder: Path, processes: list[subprocess.Popen]) -> None:
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(_ANSWER_WITHIN_S)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        client, deadline_s = Client(plan, session), time.monotonic() + _READY_WITHIN_S
        while "status" in await client.ask(Arrival(0, 16, 2)):
            require_alive(processes, folder)
            if time.monotonic() > deadline_s:
                sys.exit(f"Dynamo did not answer within {_READY_WITHIN_S} s; see its logs in {folder}")
            await asyncio.sleep(1)
        await asyncio.sleep(SAMPLE_EVERY_S)  # the first worker to answer may not be the last to join
        with (
            (folder / REQUESTS).open("w") as requests,
            (folder / ENGINES).open("w") as engines,
            (folder / MACHINE).open("w") as machine,
        ):
            started_s = time.time()
            async with asyncio.TaskGroup() as tasks:
                scraping = tasks.create_task(_scrape(plan, session, engines))
                watching = tasks.create_task(_watch_machine(processes, folder, machine))
                await client.play(requests)
                scraping.cancel()
                watching.cancel()
    (folder / STARTED).write_text(f"{started_s:.3f}\n")  # last, so that it marks a whole recording


async def _scrape(plan: Plan, session: aiohttp.ClientSession, out: TextIO) -> None:
    targets = [{"url": f"http://{HOST}:{port}/metrics", "pool": plan.pool} for port in worker_ports(plan)]
    sources = configured_sources(Config.model_validate({"scrape": targets}), session)
    while True:
        for source in sources:
            async for samples in source.poll():
                out.writelines(f"{sample.model_dump_json(exclude_none=True)}\n" for sample in samples)
        await asyncio.sleep(SAMPLE_EVERY_S - time.monotonic() % SAMPLE_EVERY_S)


async def _watch_machine(processes: list[subprocess.Popen], folder: Path, out: TextIO) -> None:
    """The mock sleeps through each step, so a machine that wakes sleepers late slows it. This sleeps likewise."""
    pids, probes = [os.getpid(), *(process.pid for process in processes)], round(SAMPLE_EVERY_S / _PROBE_S)
    while True:
        started_s, before_s = time.monotonic(), np.array([cpu_s(pid) for pid in pids])
        for _ in range(probes):
            await asyncio.sleep(_PROBE_S)
        require_alive(processes, folder)
        took_s = time.monotonic() - started_s
        cores = (np.array([cpu_s(pid) for pid in pids]) - before_s) / took_s
        row = {"time": time.time(), "late_ms": (took_s / probes - _PROBE_S) * 1000, "cores": cores.round(3).tolist()}
        print(json.dumps(row), file=out, flush=True)


def _main(folder: Path, home: Path) -> None:
    plan = Plan.model_validate_json((folder / PLAN).read_text())
    raise_loopback()
    with serving(plan, home, folder) as processes:
        asyncio.run(record(plan, folder, processes))


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
