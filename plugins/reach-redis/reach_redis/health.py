"""What `INFO` says of a server's durability and load. `CONFIG`, which hosted services deny, only adds detail."""

from dataclasses import dataclass
from typing import Any

from reach_core import ConfigError, StoreUnavailable
from reach_core.storage import Health
from reach_redis.client import Client

_OLDEST = (6, 2)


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

    def risks(self) -> list[str]:
        """The ways in which the server is set up to lose tasks, each with the command that mends it."""
        found = []
        if not self.number("aof_enabled") and not self.number("connected_slaves"):
            found.append("it has neither AOF nor a replica; run `redis-cli CONFIG SET appendonly yes`")
        if self.number("maxmemory") and (policy := self.fields.get("maxmemory_policy", "")).startswith("allkeys-"):
            found.append(
                f"{policy} evicts them when memory is short; run `redis-cli CONFIG SET maxmemory-policy noeviction`"
            )
        return found

    def check(self, *, allow_data_loss: bool) -> None:
        """Raise `ConfigError` unless the store can work on this server."""
        if self.number("loading"):  # until it is done, it reports that it has no AOF
            raise StoreUnavailable(f"Redis at {self.location} is still loading its data")
        version = self.fields["redis_version"]
        if tuple(map(int, version.split(".")[:2])) < _OLDEST:
            raise ConfigError(f"Redis at {self.location} is version {version}; 6.2 or newer is needed")
        if not allow_data_loss and (risks := self.risks()):
            raise ConfigError(
                f"Redis at {self.location} can lose tasks: {'. Also, '.join(risks)}. Keep the change with "
                "`redis-cli CONFIG REWRITE`, or accept the risk with allow_data_loss = true under [redis] in reach.toml"
            )


async def describe(client: Client, location: str) -> Health:
    info = await ServerInfo.fetch(client, location)
    fsync = await _if_allowed(client, "CONFIG", "GET", "appendfsync")
    events = await _if_allowed(client, "LATENCY", "LATEST")
    aof = f"AOF, fsync {fsync[1].decode()}" if fsync else "AOF"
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
        figures |= {f"latency_{event[0].decode()}_seconds": event[3] / 1000 for event in events}
    warnings = [f"Redis can lose tasks: {risk}" for risk in info.risks()]
    if info.fields.get("aof_last_write_status") == "err":
        warnings.append("Redis cannot write its AOF and refuses changes; free space on its disk")
    return Health(
        kind="redis",
        location=location,
        durability=f"{aof if info.number('aof_enabled') else 'no AOF'}, replicas: {figures['replicas']:g}",
        used_bytes=int(info.number("used_memory")),
        limit_bytes=int(info.number("maxmemory")) or None,
        figures=figures,
        warnings=warnings,
    )


async def _if_allowed(client: Client, *command: str) -> Any:
    try:
        return await client.call(*command)
    except StoreUnavailable:
        return None
