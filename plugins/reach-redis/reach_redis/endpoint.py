"""Where Redis is and how to log in: from the URL, the settings and, if there are any, the Sentinels."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import redis
import redis.asyncio
from redis.connection import parse_url

from reach_core import ConfigError
from reach_redis.settings import RedisSettings

_CLASSES = {"redis": "Connection", "rediss": "SSLConnection", "unix": "UnixDomainSocketConnection"}
_LOGIN = {"host", "port", "path", "db", "username", "password", "client_name"}
_TLS = {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname"}


class Endpoint:
    """Makes connections, not yet connected, that never retry. `location` is the URL without its secrets."""

    def __init__(self, url: str, settings: RedisSettings, root: Path) -> None:
        parts, options = _parse(url)
        if settings.password_env:
            options["password"] = _secret(settings.password_env)

        tls = _tls_files(settings, root)
        if tls and parts.scheme != "rediss":
            raise ConfigError("[redis] names TLS files, so the URL should begin with rediss://")
        self._class = _CLASSES[parts.scheme]
        self._options = {"protocol": 2, "driver_info": None, "socket_connect_timeout": settings.timeout} | tls | options
        self._settings = settings
        self._sentinels = [_address(sentinel) for sentinel in settings.sentinels]
        self._sentinel_password = settings.sentinel_password_env and _secret(settings.sentinel_password_env)
        host = parts.netloc.rpartition("@")[2]
        self._service = unquote(host)  # `hostname` would lower its case
        self.database = int(options.get("db", 0))
        self.location = f"{parts.scheme}://{host}{parts.path}"

    @property
    def has_sentinels(self) -> bool:
        return bool(self._sentinels)

    def connection(self) -> redis.asyncio.Connection:
        """Return a connection without a deadline of its own. Blocks if there are Sentinels to ask."""
        connection: redis.asyncio.Connection = getattr(redis.asyncio, self._class)(
            socket_timeout=None, **self._options | self._master()
        )
        return connection

    def blocking_connection(self) -> redis.Connection:
        connection: redis.Connection = getattr(redis, self._class)(
            socket_timeout=self._settings.timeout, **self._options | self._master()
        )
        return connection

    def _master(self) -> dict[str, Any]:
        if not self._sentinels:
            return {}
        patience = self._settings.timeout / (len(self._sentinels) + 1)
        options = {name: value for name, value in self._options.items() if name not in _LOGIN} | {
            "username": self._settings.sentinel_username,
            "password": self._sentinel_password,
            "socket_timeout": patience,
            "socket_connect_timeout": patience,
        }
        problem = ""
        for host, port in self._sentinels:
            sentinel = getattr(redis, self._class)(host=host, port=port, **options)
            try:
                sentinel.send_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
                found = sentinel.read_response()
            except redis.RedisError as error:
                problem = str(error)
                continue
            finally:
                sentinel.disconnect()
            if found:
                return {"host": found[0].decode(), "port": int(found[1])}
            problem = f"{host}:{port} watches no master named {self._service}"
        raise redis.ConnectionError(f"no Sentinel names the master: {problem}")


def _parse(url: str) -> tuple[SplitResult, dict[str, Any]]:
    """No message quotes the URL: where a password is not percent-encoded, any part may hold a piece of it."""
    try:
        parts, options = urlsplit(url), dict[str, Any](parse_url(url))  # type: ignore[no-untyped-call]
        sound = parts.scheme == "unix" or (re.fullmatch(r"/?\d*/?", parts.path) and "@" not in parts.query)
    except ValueError:
        sound = False
    if not sound or parts.fragment:
        raise ConfigError(
            "the Redis URL should look like redis://user:password@host:6379/0, with any of /?#@[] in the password "
            "percent-encoded"
        )
    options.pop("connection_class", None)
    for name in options:
        if name not in _LOGIN and not (parts.scheme == "rediss" and name in _TLS):
            raise ConfigError(f"the Redis URL cannot set {name}; see the [redis] settings of reach-redis")
    return parts, options


def _secret(variable: str) -> str:
    if not (value := os.environ.get(variable)):
        raise ConfigError(f"[redis] names the environment variable {variable}, which is not set")
    return value


def _tls_files(settings: RedisSettings, root: Path) -> dict[str, Any]:
    named = {"ssl_ca_certs": settings.ca_file, "ssl_certfile": settings.cert_file, "ssl_keyfile": settings.key_file}
    files = {option: root / file for option, file in named.items() if file}
    if missing := [file for file in files.values() if not file.is_file()]:
        raise ConfigError(f"[redis] names the file {missing[0]}, which does not exist")
    return {option: str(file) for option, file in files.items()}


def _address(sentinel: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{sentinel}")
        if parts.hostname and not parts.path and not parts.username:
            return parts.hostname, parts.port or 26379
    except ValueError:
        pass
    raise ConfigError('each of [redis] sentinels should look like "host:26379"')
