"""Three small Kafka brokers, with a controller apart so that two of them can be away at once."""

import asyncio
import subprocess
import time
from contextlib import contextmanager

from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from tests.support.kafka import CLUSTER_ID, JAVA_OPTIONS, has_jars
from tests.support.machine import TOOLS, free_port, missing, wait_for

BROKERS, CONTROLLER = (0, 1, 2), 3
_JAVA = ["java", "-Xmx192m", *JAVA_OPTIONS.split(), "-cp", f"{TOOLS / 'kafka'}/*"]


class Cluster:
    def __init__(self, folder):
        self._folder, self._processes = folder, {}
        self._ports = [free_port() for _ in (*BROKERS, CONTROLLER)]
        self.addresses = [f"127.0.0.1:{self._ports[number]}" for number in BROKERS]
        self.killed_s = 0.0
        for number in (*BROKERS, CONTROLLER):
            self._settings_file(number).write_text(self._settings(number))

    def format(self):
        for number in BROKERS:  # all that the storage tool would write, without three more starts of Java
            (data := self._folder / f"kafka{number}").mkdir()
            (data / "meta.properties").write_text(f"version=1\ncluster.id={CLUSTER_ID}\nnode.id={number}\n")
        words = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", self._settings_file(CONTROLLER)]
        subprocess.run([*_JAVA, *words], check=True, capture_output=True)

    def start(self, *numbers):
        for number in numbers:
            with (self._folder / f"kafka{number}.log").open("ab") as output:
                words = [*_JAVA, "kafka.Kafka", self._settings_file(number)]
                self._processes[number] = subprocess.Popen(words, stdout=output, stderr=output)

    def kill(self, *numbers):
        """With no numbers, all that run."""
        for number in numbers or list(self._processes):
            self._processes[number].kill()
            self._processes.pop(number).wait()
        self.killed_s = time.time()

    def brokers(self):
        """Those that the cluster takes for alive."""
        metadata = self._metadata(max(self._processes.keys() - {CONTROLLER}))
        return sorted(number for number, *_ in metadata.brokers) if metadata else []

    def is_whole(self):
        """Whether every broker answers, and knows every copy to be in sync."""
        return all(
            (metadata := self._metadata(number))
            and len(metadata.brokers) == len(BROKERS)
            and all(len(in_sync) == len(BROKERS) for *_, parts in metadata.topics for _, _, _, _, in_sync, *_ in parts)
            for number in BROKERS
        )

    def _metadata(self, number):
        async def ask():
            connection = await create_conn("127.0.0.1", self._ports[number], request_timeout_ms=2000)
            try:
                return await connection.send(MetadataRequest(None))
            finally:
                connection.close()

        for each, process in self._processes.items():
            assert process.poll() is None, (self._folder / f"kafka{each}.log").read_text()[-4000:]
        try:
            return asyncio.run(ask())
        except (KafkaError, OSError):
            return None

    def _settings_file(self, number):
        return self._folder / f"kafka{number}.properties"

    def _settings(self, number):
        role, listener = ("controller", "CONTROLLER") if number == CONTROLLER else ("broker", "PLAINTEXT")
        return f"""
            process.roles={role}
            node.id={number}
            listeners={listener}://127.0.0.1:{self._ports[number]}
            controller.quorum.voters={CONTROLLER}@127.0.0.1:{self._ports[CONTROLLER]}
            controller.listener.names=CONTROLLER
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
            log.dirs={self._folder}/kafka{number}
            log.cleaner.dedupe.buffer.size=8000000
            log.index.size.max.bytes=100000
            offsets.topic.num.partitions=3
            transaction.state.log.num.partitions=3
            group.initial.rebalance.delay.ms=0
            broker.heartbeat.interval.ms=500
            broker.session.timeout.ms=5000
            initial.broker.registration.timeout.ms=240000
            auto.leader.rebalance.enable=false
            num.io.threads=2
            num.network.threads=1
        """


@contextmanager
def running_cluster(folder):
    if not has_jars():
        missing("Java 17 and Maven with access to Maven Central")
    cluster = Cluster(folder)
    try:
        cluster.format()
        cluster.start(CONTROLLER, *BROKERS)
        wait_for(cluster.is_whole, "three brokers", timeout_s=240)
        yield cluster
    finally:
        cluster.kill()
