"""A real Redis on a free loopback port, installed first if the machine has none."""

import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import redis

TOOLS = Path(__file__).parents[2] / ".tools"
_FIRST_PORT = 11_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 20 * 1000
_PORTS = iter(random.sample(range(_FIRST_PORT, _FIRST_PORT + 1000), 1000))


def free_port():
    """Below the range of outgoing connections and apart from other test workers', so it stays free over a restart."""
    for port in _PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no free port is left")


def from_conda_forge(package, *libraries):
    """Return the server of a package such as `redis-server=6.2` or `valkey-server`, installed once under `.tools/`."""
    link = TOOLS / package.replace("=", "-")
    if not link.exists():
        TOOLS.mkdir(exist_ok=True)
        # The link appears only when the install is whole, so test processes that race here do each other no harm.
        prefix = Path(tempfile.mkdtemp(dir=TOOLS)) / "env"
        create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
        subprocess.run([*create, package, *libraries], check=True)
        (staged := prefix.with_name("link")).symlink_to(prefix.relative_to(TOOLS))
        staged.replace(link)
    return str(link / "bin" / package.partition("=")[0])


def find_server():
    """Return `$REDIS_SERVER` (a binary, or `conda-forge:PACKAGE`), else the one on the path, else a new one."""
    chosen = os.environ.get("REDIS_SERVER", "")
    if chosen.startswith("conda-forge:"):
        return from_conda_forge(chosen.removeprefix("conda-forge:"))
    if found := chosen or shutil.which("redis-server"):
        return found
    if shutil.which("micromamba"):
        return from_conda_forge("redis-server")
    if shutil.which("apt-get") and os.geteuid() == 0:
        apt = ["apt-get", "-qy", "-o", "DPkg::Lock::Timeout=120"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "redis-server"], check=True)
        return "redis-server"
    raise RuntimeError("the tests need Redis: install redis-server or micromamba, or set REDIS_SERVER to a binary")


class RedisServer:
    """Runs while entered, with AOF on. It can be started again on the same port and data. `args` win over defaults."""

    def __init__(self, directory, *, appendfsync="everysec", args=(), binary=None):
        self.directory = Path(directory)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.binary = binary or find_server()
        self.args = ["--appendonly", "yes", "--appendfsync", appendfsync, "--save", "", *map(str, args)]
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def command(self):
        return [self.binary, "--bind", "127.0.0.1", "--port", str(self.port), *self.args]

    def start(self):
        """Return once the data is loaded and commands are served."""
        self.directory.mkdir(parents=True, exist_ok=True)
        log = self.directory / f"redis-{self.port}.log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(self.command(), cwd=self.directory, stdout=output, stderr=output)
        deadline = time.monotonic() + 60
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Redis did not start:\n{log.read_text()}")
            time.sleep(0.005)

    def stop(self):
        """Shut down cleanly."""
        self.process.terminate()
        self.process.wait()

    def kill(self):
        """End the process as a crash would."""
        self.process.kill()
        self.process.wait()

    def admin(self, **login):
        """A plain client, for looking behind the store's back. Use it as a context manager."""
        return redis.Redis.from_url(self.url, decode_responses=True, protocol=2, **login)

    def _answers(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
                connection.sendall(b"DBSIZE\r\n")
                reply = connection.recv(64)
        except OSError:
            return False
        return bool(reply) and not reply.startswith(b"-LOADING")
