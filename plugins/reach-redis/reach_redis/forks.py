"""Keeps a forked child away from its parent's asyncio connections.

A child inherits its parent's sockets, and on Linux also shares the list of sockets that the parent's event loop
watches. If the child closes an inherited asyncio connection, as the garbage collector does, the socket comes off that
list and the parent never sees another reply on it. If the child leaves the connection open instead, Redis goes on
buffering hints for it after the parent has closed it.

So right after a fork, the child's copy of each socket is replaced by the null device. Whatever the child then does
with the connection reaches neither Redis nor the parent. Blocking connections need none of this: they are on no event
loop, and redis-py shuts one down only from the process that made it.
"""

import os
from functools import cache
from socket import socket
from weakref import WeakKeyDictionary

from redis.asyncio import Connection

_sockets: WeakKeyDictionary[Connection, socket] = WeakKeyDictionary()


def keep_from_children(connection: Connection) -> None:
    """Call this each time the connection has connected, since it then has a new socket."""
    _watch_for_forks()
    writer = connection._writer  # redis-py has no public way to the socket
    if writer and (connected := writer.get_extra_info("socket")):
        _sockets[connection] = connected


@cache
def _watch_for_forks() -> None:
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(after_in_child=_replace_inherited_sockets)


def _replace_inherited_sockets() -> None:
    # Closing a descriptor would free its number for another file, which the inherited connection would later close.
    null = os.open(os.devnull, os.O_RDWR)
    for inherited in _sockets.values():
        if inherited.fileno() != -1:  # -1 if it was closed before the fork
            os.dup2(null, inherited.fileno(), inheritable=False)
    os.close(null)
    _sockets.clear()
