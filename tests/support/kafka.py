"""A real Apache Kafka broker: in a container where Docker answers, else from the jars of .ci/install-kafka."""

import asyncio
import functools
import itertools
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import trustme
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tests.support.machine import ROOT, TOOLS, free_port, missing, wait_for
from tests.support.oauth import AUDIENCE, ISSUER, Issuer

IMAGE = "apache/kafka:4.3.1"
USERNAME, PASSWORD = "foreshock", "test-only-password"
CLUSTER_ID = "Zm9yZXNob2NrLXRlc3RzIQ"
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"  # quick to start, and light
_numbers = itertools.count()


class Broker:
    """Listens in the clear at `address`, and with TLS and SASL (PLAIN, SCRAM, OAUTHBEARER) at `secure_address`."""

    def __init__(self, folder):
        self.folder = folder
        self.ca_file = folder / "ca.pem"
        self.ports = free_port(), free_port(), free_port()
        self.address, self.secure_address, self._controller = (f"127.0.0.1:{port}" for port in self.ports)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        self._certificate = authority.issue_cert("127.0.0.1")
        self.issuer = Issuer()

    def settings(self, **more):
        """A `kafka:` section with topics of its own."""
        return {
            "brokers": [self.address],
            "prefix": f"test{next(_numbers)}",
            "partitions": 2,
            "session_timeout_s": 6,
        } | more

    def start(self):
        self._launch()
        wait_for(lambda: asyncio.run(self._answers()), "Kafka", timeout_s=180)

    def _script(self, home, jars, host):
        """Write the broker's settings, and give the shell line that formats its storage once and runs it."""
        from cryptography.hazmat.primitives import serialization as pem

        key = pem.load_pem_private_key(self._certificate.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())  # all that Kafka reads
        (self.folder / "broker.pem").write_bytes(pkcs8 + self._certificate.cert_chain_pems[0].bytes())
        (self.folder / "keys.json").write_text(self.issuer.public_keys())
        plain, secure, _ = self.ports
        security = "org.apache.kafka.common.security"
        (self.folder / "server.properties").write_text(f"""
            process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@{self._controller}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://{host}:{plain},SECURE://{host}:{secure},CONTROLLER://{self._controller}
            advertised.listeners=PLAINTEXT://{self.address},SECURE://{self.secure_address}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT
            ssl.keystore.type=PEM
            ssl.keystore.location={self.folder}/broker.pem
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER
            listener.name.secure.oauthbearer.sasl.jaas.config={security}.oauthbearer.OAuthBearerLoginModule required;
            listener.name.secure.oauthbearer.sasl.server.callback.handler.class=\\
                {security}.oauthbearer.OAuthBearerValidatorCallbackHandler
            listener.name.secure.oauthbearer.connections.max.reauth.ms=3600000
            sasl.oauthbearer.jwks.endpoint.url=file:{self.folder}/keys.json
            sasl.oauthbearer.expected.audience={AUDIENCE}
            sasl.oauthbearer.expected.issuer={ISSUER}
            listener.name.secure.plain.sasl.jaas.config=\\
                {security}.plain.PlainLoginModule required user_{USERNAME}="{PASSWORD}";
            listener.name.secure.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
            log.dirs={home}/data
            log.cleaner.dedupe.buffer.size=8000000
            log.index.size.max.bytes=100000
            offsets.topic.num.partitions=1
            offsets.topic.replication.factor=1
            transaction.state.log.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            group.initial.rebalance.delay.ms=0
            group.min.session.timeout.ms=1000
        """)
        keys = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls='file:{self.folder}/keys.json'"
        java = f"java -Xmx512m {JAVA_OPTIONS} {keys} -cp '{jars}/*'"
        settings = f"'{self.folder}/server.properties'"
        scram = f"'SCRAM-SHA-512=[name={USERNAME},password={PASSWORD}]'"
        prepare = f"{java} kafka.tools.StorageTool format -t {CLUSTER_ID} -c {settings} --add-scram {scram}"
        return f"[ -d '{home}/data' ] || {prepare}; exec {java} kafka.Kafka {settings}"

    async def _answers(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
        try:
            await admin.start()
            return bool((await admin.describe_cluster())["brokers"])
        except (KafkaError, OSError):
            return False
        finally:
            await admin.close()


class _LocalBroker(Broker):
    process = None

    def _launch(self):
        with (self.folder / "broker.log").open("ab") as output:
            script = self._script(self.folder, TOOLS / "kafka", "127.0.0.1")
            self.process = subprocess.Popen(["sh", "-c", script], stdout=output, stderr=output)

    async def _answers(self):
        assert self.process.poll() is None, (self.folder / "broker.log").read_text()[-4000:]
        return await super()._answers()

    def stop(self):
        """In good order, so that the broker is back in seconds, not after its old session has timed out."""
        self.process.terminate()
        self.process.wait()

    def remove(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class _ContainedBroker(Broker):
    """testcontainers' own KafkaContainer can only run Confluent's image."""

    container = None

    def _launch(self):
        from testcontainers.core.container import DockerContainer

        if self.container:
            self.container.get_wrapped_container().start()
            return
        script = self._script("/tmp", "/opt/kafka/libs", "0.0.0.0")
        container = DockerContainer(IMAGE).with_command(["sh", "-c", script]).with_kwargs(user=str(os.getuid()))
        container.ports = {port: ("127.0.0.1", port) for port in self.ports[:2]}
        self.container = container.with_volume_mapping(str(self.folder), str(self.folder), "ro").start()

    def stop(self):
        self.container.get_wrapped_container().stop()

    def remove(self):
        if self.container:
            self.container.stop()


@functools.cache
def _broker_class():
    if shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True, check=False).returncode == 0:
        return _ContainedBroker
    return _LocalBroker if has_jars() else None


def has_jars():
    if shutil.which("java") and shutil.which("mvn"):
        subprocess.run([ROOT / ".ci" / "install-kafka"], check=False)
    return bool(shutil.which("java")) and (TOOLS / "kafka").is_dir()


@contextmanager
def running_broker(folder):
    if _broker_class() is None:
        missing("Apache Kafka: either Docker, or Java 17 and Maven with access to Maven Central")
    broker = _broker_class()(folder)
    try:
        broker.start()
        yield broker
    finally:
        broker.remove()


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with running_broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker
