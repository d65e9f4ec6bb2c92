"""What `INFO` says of a server's durability and load. `CONFIG`, which hosted services deny, only adds detail."""

from dataclasses import dataclass
from typing import Any

from reach_core import ConfigError, StoreUnavailable
from reach_core.storage import Health
from reach_redis.client import Client

_OLDEST_VERSION = (6, 2)


@dataclass(frozen=True)
class ServerInfo:
    """The fields of `INFO`, of the server at `location`."""

    location: str
    fields: dict[str, str]

    @classmethod
    async def fetch(cls, client: Client, location: str) -> "ServerInfo":
        lines = (await client.call("INFO")).decode(errors="replace").splitlines()
        return cls(location, dict(line.split(":", 1) for line in lines if ":" in line))

    def number(self, name: str) -> float:
        return float(self.fields.get(name, 0))

    @property
    def has_replica(self) -> bool:
        return self.number("connected_slaves") > 0

    @property
    def replicated_recently(self) -> bool:
        """Whether it had a replica, or was one, within `repl-backlog-ttl`, which is an hour by default."""
        return self.number("repl_backlog_active") > 0

    def check_supported(self) -> None:
        """Raise unless the store's scripts can run on this server now."""
        if self.number("loading"):  # until it is done, it also reports that it has no AOF
            raise StoreUnavailable(f"Redis at {self.location} is still loading its data")
        if "dragonfly_version" in self.fields:
            raise ConfigError(
                f"the server at {self.location} is Dragonfly, which refuses scripts that use keys they did not "
                "declare, as this store's must; use Redis or Valkey"
            )
        version = self.fields["redis_version"]
        if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
            raise ConfigError(f"Redis at {self.location} is version {version}; 6.2 or newer is needed")

    def check_durable(self, *, expects_replica: bool) -> None:
        """Raise `ConfigError` if the server is set up to lose tasks."""
        if risks := self.risks(expects_replica=expects_replica):
            raise ConfigError(
                f"Redis at {self.location} can lose tasks: {'. Also, '.join(risks)}. After `CONFIG SET`, keep the "
                "change with `redis-cli CONFIG REWRITE`. Or accept the risk with allow_data_loss = true under [redis] "
                "in reach.toml"
            )

    def risks(self, *, expects_replica: bool = False) -> list[str]:
        """The ways in which the server can lose tasks, each with its remedy. An expected replica counts as one."""
        found = []
        if not (self.number("aof_enabled") or self.has_replica or expects_replica):
            found.append(f"it has neither AOF nor a replica; {_how_to_set('appendonly yes')}")
        policy = self.fields.get("maxmemory_policy", "")
        if self.number("maxmemory") and policy.startswith("allkeys-"):
            found.append(f"{policy} evicts them when memory is short; {_how_to_set('maxmemory-policy noeviction')}")
        return found


def _how_to_set(setting: str) -> str:
    return f"run `redis-cli CONFIG SET {setting}`, or on a hosted Redis choose the same in the provider's settings"


async def describe(client: Client, location: str) -> Health:
    info = await ServerInfo.fetch(client, location)
    fsync = await _if_allowed(client, "CONFIG", "GET", "appendfsync")
    events = await _if_allowed(client, "LATENCY", "LATEST")
    if not info.number("aof_enabled"):
        persistence = "no AOF"
    elif fsync:
        persistence = f"AOF, fsync {fsync[1].decode()}"
    else:
        persistence = "AOF"
    cpu = info.number("used_cpu_sys") + info.number("used_cpu_user")
    figures = {
        "cpu_seconds": cpu,
        "uptime_seconds": info.number("uptime_in_seconds"),
        "memory_rss_bytes": info.number("used_memory_rss"),
        "memory_peak_bytes": info.number("used_memory_peak"),
        "memory_startup_bytes": info.number("used_memory_startup"),
        "system_memory_bytes": info.number("total_system_memory"),
        "commands_per_second": info.number("instantaneous_ops_per_sec"),
        "clients": info.number("connected_clients"),
        "replicas": info.number("connected_slaves"),
    }
    if events is not None:
        figures["latency_events"] = len(events)
        for name, _time, _latest, longest_milliseconds, *_ in events:
            figures[f"latency_{name.decode()}_seconds"] = longest_milliseconds / 1000
    warnings = [f"Redis can lose tasks: {risk}" for risk in info.risks()]
    if info.fields.get("aof_last_write_status") == "err":
        warnings.append("Redis cannot write its AOF and refuses changes; free space on its disk")
    return Health(
        kind="redis",
        location=location,
        durability=f"{persistence}, replicas: {figures['replicas']:g}",
        used_bytes=int(info.number("used_memory")),
        limit_bytes=int(info.number("maxmemory")) or None,
        figures=figures,
        warnings=warnings,
    )


async def _if_allowed(client: Client, *command: str) -> Any:
    """Return the reply, or `None` if the server denies the command."""
    try:
        return await client.call(*command)
    except StoreUnavailable:
        return None
