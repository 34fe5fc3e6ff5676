"""Runs the service's drills in a subprocess, since minutes of pure Python would otherwise delay alerts."""

import asyncio
import os
import sys
import time

from pydantic import BaseModel

from foreshock.errors import UnavailableError, UserError
from foreshock.history.reader import HistoryReader
from foreshock.schemas.config.watch import WatchConfig
from foreshock.schemas.plans.drill import Drill, DrillRequest
from foreshock.schemas.status import PoolStatus

RESULT_KIND = "drill"
_REFUSED = 2
_LATEST_ESTIMATE = """
SELECT status FROM statuses WHERE pool = {pool:String} AND sustainable_rps IS NOT NULL AND activity = 'active'
ORDER BY time DESC LIMIT 1
"""


class DrillJob(BaseModel):
    request: DrillRequest
    config: WatchConfig
    status: PoolStatus | None


def latest_estimate(reader: HistoryReader, pool: str) -> PoolStatus:
    if rows := reader.rows(_LATEST_ESTIMATE, {"pool": pool}):
        return PoolStatus.model_validate_json(rows[0]["status"])
    raise UserError(f"history has no capacity estimate for a pool named {pool!r}; check the name, or leave it out")


async def run_in_subprocess(job: DrillJob) -> Drill:
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe)
    try:
        answer, _ = await child.communicate(job.model_dump_json().encode())
    finally:
        if child.returncode is None:
            child.kill()
    if child.returncode == _REFUSED:
        raise UserError(answer.decode().strip())
    if child.returncode:
        raise UnavailableError(f"the drill's process ended with status {child.returncode}; see the service's log")
    return Drill.model_validate_json(answer)


def _main() -> int:
    from foreshock.planning.drill.run import run_drill

    os.nice(10)
    job = DrillJob.model_validate_json(sys.stdin.buffer.read())
    try:
        print(run_drill(job.request, job.config, job.status, time.time()).model_dump_json())
    except UserError as error:
        print(error)
        return _REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(_main())
