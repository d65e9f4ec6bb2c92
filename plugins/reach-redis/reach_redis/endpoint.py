"""Where Redis is and how to log in, from the URL and the `[redis]` settings."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from redis.connection import parse_url

from reach_core import ConfigError
from reach_redis.settings import RedisSettings

_SERVER_OPTIONS = {"host", "port", "path", "db", "username", "password", "client_name"}
_TLS_OPTIONS = {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname"}


class Endpoint:
    """Raises `ConfigError` for a URL or a setting that cannot work."""

    def __init__(self, url: str, settings: RedisSettings, root: Path) -> None:
        parts, url_options = _parse(url)
        tls_files = _tls_files(settings, root)
        if tls_files and parts.scheme != "rediss":
            raise ConfigError("[redis] names TLS files, so the URL should begin with rediss://")
        if settings.sentinels and parts.scheme == "unix":
            raise ConfigError("[redis] names sentinels, so the URL should look like redis://master-name/0")

        host = parts.netloc.rpartition("@")[2]  # `parts.hostname` would lower the case of a master's name
        self.scheme = parts.scheme
        self.location = f"{parts.scheme}://{host}{parts.path}"
        """The URL without its secrets."""
        self.database = int(url_options.get("db", 0))
        self.timeout = settings.timeout

        self.options: dict[str, Any] = {"protocol": 2, "driver_info": None, "socket_connect_timeout": self.timeout}
        """The arguments of redis-py's connections."""
        self.options |= tls_files | url_options
        if settings.password_env:
            self.options["password"] = _secret(settings.password_env)

        self.master_name = unquote(host)
        self.sentinels = [_address(sentinel) for sentinel in settings.sentinels]
        self.sentinel_options = self._sentinel_options(settings)

    def _sentinel_options(self, settings: RedisSettings) -> dict[str, Any]:
        """Sentinels share the master's TLS settings, but have a login of their own."""
        shared = {name: value for name, value in self.options.items() if name not in _SERVER_OPTIONS}
        timeout = self.timeout / (len(self.sentinels) + 1)  # time to ask each of them, and then the master
        return shared | {
            "ssl": self.scheme == "rediss",
            "username": settings.sentinel_username,
            "password": _secret(settings.sentinel_password_env) if settings.sentinel_password_env else None,
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
        }


def _parse(url: str) -> tuple[SplitResult, dict[str, Any]]:
    """No message quotes the URL: where a password is not percent-encoded, any part may hold a piece of it."""
    malformed = ConfigError(
        "the Redis URL should look like redis://user:password@host:6379/0, with any of /?#@[] in the password "
        "percent-encoded"
    )
    try:
        parts = urlsplit(url)
        options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        raise malformed from None
    # A password with a bare #, / or ? spills into the fragment, the path or the query.
    if parts.fragment:
        raise malformed
    if parts.scheme != "unix" and (not re.fullmatch(r"/?\d*/?", parts.path) or "@" in parts.query):
        raise malformed

    options.pop("connection_class", None)
    allowed = _SERVER_OPTIONS | _TLS_OPTIONS if parts.scheme == "rediss" else _SERVER_OPTIONS
    for name in options:
        if name not in allowed:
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
