"""The Lua scripts, each put together from the files in `lua/`. Each file begins with its contract."""

from functools import cached_property, partial
from hashlib import sha1
from pathlib import Path
from typing import Any

import msgpack  # type: ignore[import-untyped]
import msgspec

from reach_core.storage import FORMAT, LEASE
from reach_redis.layout import OWN_KEYS


class Script:
    """The named files, in order, after `common.lua`. They are read when first needed."""

    def __init__(self, *files: str) -> None:
        self._files = ("common", *files)

    @cached_property
    def source(self) -> bytes:
        layout = ", ".join(f"{name} = {suffix!r}" for name, suffix in OWN_KEYS.items())
        constants = f"local FORMAT, LEASE, layout = '{FORMAT}', {LEASE!r}, {{{layout}}}".encode()
        folder = Path(__file__).with_name("lua")
        return b"\n".join([constants, *((folder / f"{name}.lua").read_bytes() for name in self._files)])

    @cached_property
    def digest(self) -> str:
        return sha1(self.source, usedforsecurity=False).hexdigest()


EXCHANGE = Script("streams", "draft", "commit", "claim", "exchange")
READ = Script("read")
PICK = Script("pick")
RENEW = Script("renew")
QUEUES = Script("streams", "queues")
ABANDONED = Script("streams", "abandoned")
UPKEEP = Script("streams", "upkeep")
REPAIR = Script("streams", "repair")
LEAVE = Script("streams", "leave")


# A change at a time, or a batch's worth of short-lived lists would set off the garbage collector.
_as_lists = partial(msgspec.to_builtins, builtin_types=(bytes,))


def pack(value: Any) -> bytes:
    """Encode an argument for `cmsgpack`, which predates the binary type that msgspec would give to bytes."""
    packed: bytes = msgpack.packb(value, default=_as_lists, use_bin_type=False)
    return packed
