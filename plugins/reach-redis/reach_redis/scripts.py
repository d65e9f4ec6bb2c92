"""The Lua scripts, each put together from the files in `lua/`. Each file begins with its contract."""

from functools import partial
from hashlib import sha1
from pathlib import Path
from typing import Any

import msgpack  # type: ignore[import-untyped]
import msgspec

from reach_core.storage import FORMAT, LEASE
from reach_redis.layout import OWN_KEYS

_FOLDER = Path(__file__).with_name("lua")


class Script:
    """The constants that Python and Lua share, then `common.lua`, then the named files in order."""

    def __init__(self, *files: str) -> None:
        layout = ", ".join(f"{name} = {suffix!r}" for name, suffix in OWN_KEYS.items())
        constants = f"local FORMAT, LEASE, layout = '{FORMAT}', {LEASE!r}, {{{layout}}}".encode()
        parts = [(_FOLDER / f"{name}.lua").read_bytes() for name in ("common", *files)]
        self.source = b"\n".join([constants, *parts])
        self.digest = sha1(self.source, usedforsecurity=False).hexdigest()


EXCHANGE = Script("streams", "draft", "write", "claim", "memory", "exchange")
READ = Script("read")
PICK = Script("pick")
RENEW = Script("renew")
QUEUES = Script("streams", "queues")
HELD = Script("streams", "held")
ABANDONED = Script("streams", "abandoned")
DROP_RECEIPTS = Script("drop_receipts")
FIND_DAMAGE = Script("streams", "find_damage")
REPAIR = Script("streams", "memory", "repair")
LEAVE = Script("streams", "leave")


# msgpack calls this for one change at a time. Converting the whole batch first would keep so many lists alive at once
# that the garbage collector would run.
_as_lists = partial(msgspec.to_builtins, builtin_types=(bytes,))


def pack(value: Any) -> bytes:
    """Encode a script's argument. Redis's `cmsgpack` cannot read the binary type, which msgspec would use for bytes."""
    packed: bytes = msgpack.packb(value, default=_as_lists, use_bin_type=False)
    return packed
