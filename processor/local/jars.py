"""What a local broker runs on: Java, and Kafka's jars, which Maven fetches once."""

import logging
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from processor.local.tether import TetheredProcess
from producers.errors import DriftlineError

log = logging.getLogger(__name__)

KAFKA_VERSION = "4.4.0"
_OLDEST_JAVA = 17
_POM = f"""\
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>driftline</groupId>
  <artifactId>broker</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-slf4j-impl</artifactId>
      <version>2.25.5</version>
    </dependency>
  </dependencies>
</project>
"""
_COPY_JARS = [
    *("dependency:copy-dependencies", "-DoutputDirectory=jars", "-DincludeScope=runtime"),
    # Left to itself, Maven waits half an hour for a server that has gone silent.
    *("-Daether.connector.requestTimeout=60000", "-Dmaven.wagon.rto=60000"),
]


class BrokerUnavailableError(DriftlineError):
    """This machine lacks what a local broker needs: Java, Maven or the jars."""


def find_java() -> str:
    java = shutil.which("java")
    need = f"a local Kafka broker needs Java {_OLDEST_JAVA} or newer"
    if java is None:
        raise BrokerUnavailableError(f"{need}, and there is no `java` on the PATH")
    version = _major_version(java)
    if version is None:
        raise BrokerUnavailableError(f"{need}, and `{java} -version` fails")
    if version < _OLDEST_JAVA:
        raise BrokerUnavailableError(f"{need}, and {java} is Java {version}")
    return java


def _major_version(java: str) -> int | None:
    try:
        banner = subprocess.run([java, "-version"], capture_output=True, check=True).stderr
    except (OSError, subprocess.CalledProcessError):
        return None
    found = re.search(rb'version "(?:1\.)?(\d+)', banner)  # Java 8 calls itself 1.8.
    return int(found[1]) if found else None


def cached_jars() -> Path:
    """The folder of Kafka's jars. It appears whole or not at all, and is fetched only once."""
    jars = user_cache_path("driftline") / f"kafka-{KAFKA_VERSION}"
    if jars.is_dir():
        return jars
    try:
        jars.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{jars}.lock"):
            if not jars.is_dir():
                _fetch(jars)
    except OSError as error:
        raise BrokerUnavailableError(
            f"cannot keep Kafka's jars in {jars.parent}: {error.strerror}"
        ) from error
    return jars


def _fetch(destination: Path) -> None:
    # Maven does the download because it knows the user's mirrors and proxies.
    maven = shutil.which("mvn")
    if maven is None:
        raise BrokerUnavailableError(
            "a local Kafka broker needs Maven to fetch its jars, and there is no `mvn` on the PATH"
        )
    log.info("Fetching Apache Kafka %s with Maven (about 45 MB, once)", KAFKA_VERSION)
    with tempfile.TemporaryDirectory(prefix="fetch-", dir=destination.parent) as name:
        scratch = Path(name)
        (scratch / "pom.xml").write_text(_POM)
        fetch = TetheredProcess([maven, "-q", "-B", *_COPY_JARS], scratch, scratch / "log", scratch)
        if not fetch.succeeds() or not any(scratch.glob("jars/kafka_*.jar")):
            raise BrokerUnavailableError(
                f"Maven could not fetch Kafka's jars: {_first_complaint(fetch.output)}"
            )
        (scratch / "jars").rename(destination)


def _first_complaint(output: str) -> str:
    lines = re.findall(r"\[ERROR\] +(\S.*)", output) or output.strip().splitlines()
    return lines[0][:300] if lines else "it gave no reason"
