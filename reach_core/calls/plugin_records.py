"""A plugin's own records: values by name, under a prefix that nothing else uses."""

from reach_core.calls.connection import Connection
from reach_core.protocol import keys
from reach_core.storage import Change, Delete, Equals, Guard, Index, Put, Unindex

_FIELD = "value"


class Records:
    """They are kept until the plugin deletes them. Each method raises `StoreUnavailable` if the store is away."""

    def __init__(self, connection: Connection, plugin: str) -> None:
        self._connection = connection
        self._plugin = plugin
        self._index = keys.of_plugin(plugin, "")

    async def get(self, name: str) -> bytes | None:
        [value] = await self.get_many([name])
        return value

    async def get_many(self, names: list[str]) -> list[bytes | None]:
        return await self._connection.store.pick([(self._key(name), _FIELD) for name in names])

    async def put(self, name: str, value: bytes | None) -> None:
        """Store a value. `None` deletes it."""
        await self._write(name, value, [])

    async def replace(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        """As `put`, but only if the value is still `old`. Says whether it was."""
        return await self._write(name, new, [Equals(self._key(name), _FIELD, old)])

    async def names(self, prefix: str = "") -> list[str]:
        """Those that begin with the prefix, in order."""
        start = _member(prefix)
        members = await self._connection.members(self._index, after=start, before=f"{start}~")
        return [bytes.fromhex(member.rstrip(".")).decode() for member in members]

    async def _write(self, name: str, value: bytes | None, guards: list[Guard]) -> bool:
        key, member = self._key(name), f"{_member(name)}."  # the dot sorts it after the bare prefix
        change = Change(guards, [Delete(key), Unindex(self._index, member)], [])
        if value is not None:
            change.operations = [Put(key, {_FIELD: value}), Index(self._index, member)]
        return await self._connection.send_now(change, urgent=False) is None

    def _key(self, name: str) -> str:
        return keys.of_plugin(self._plugin, f"={_member(name)}")


def _member(name: str) -> str:
    """An index holds only ASCII."""
    return name.encode().hex()
