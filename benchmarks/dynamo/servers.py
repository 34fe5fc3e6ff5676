"""Runs Dynamo where nothing can reach it and it can reach nothing.

Its event sockets listen on every address whatever it is told, so a recording gets a network namespace of its own, with
only loopback. That also lets several recordings use the same ports at once.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.dynamo.plan import Plan

HOST, FRONTEND_PORT = "127.0.0.1", 18000
ISOLATED = ("unshare", "--map-root-user", "--net")
_BLOCK_TOKENS = 16
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_PLANES = "--discovery-backend file --request-plane tcp --event-plane zmq"
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "NIXL_TELEMETRY_ENABLE": "0",
    "OTEL_SDK_DISABLED": "true",
    "DYN_LOG": "warn",
    **{f"DYN_{name}_HOST": HOST for name in ("TCP_RPC", "TCP_RESPONSE_STREAM", "SYSTEM", "EVENT_PLANE")},
}


def worker_ports(plan: Plan) -> range:
    return range(FRONTEND_PORT + 1, FRONTEND_PORT + 1 + plan.workers)


def raise_loopback() -> None:
    """It is down in a new namespace."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


@contextmanager
def serving(plan: Plan, home: Path, logs: Path) -> Iterator[list[subprocess.Popen]]:
    """The frontend and the workers, from the environment at `home`."""
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="foreshock-dynamo-"))
        environment = _ENVIRONMENT | {"PATH": os.defpath, "HOME": scratch, "DYN_FILE_KV": f"{scratch}/discovery"}

        def start(name: str, arguments: list[str], **more: str) -> subprocess.Popen:
            log = stack.enter_context((logs / f"{name}.log").open("w"))
            command = [str(home / "bin/python"), "-m", *arguments, *_PLANES.split()]
            process = subprocess.Popen(command, cwd=scratch, env=environment | more, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        frontend = f"dynamo.frontend --http-host {HOST} --http-port {FRONTEND_PORT} --router-mode {plan.router}"
        worker = (
            f"dynamo.mocker --model-name {plan.pool} --kv-bytes-per-token 1024 --max-num-seqs {plan.max_running} "
            f"--block-size {_BLOCK_TOKENS} --num-gpu-blocks-override {plan.kv_tokens // _BLOCK_TOKENS} --model-path"
        )
        yield [
            start("frontend", frontend.split()),
            *(
                start(f"worker-{port}", [*worker.split(), str(home / "tokenizer")], DYN_SYSTEM_PORT=str(port))
                for port in worker_ports(plan)
            ),
        ]


def require_alive(processes: list[subprocess.Popen], logs: Path) -> None:
    if any(process.poll() is not None for process in processes):
        sys.exit(f"a Dynamo process has ended; see its log in {logs}")
