"""The hooks that the core itself implements. It is the plugin "core"."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reach_core import Storage, hookimpl

if TYPE_CHECKING:
    from reach_core.extend import Service


@hookimpl
def reach_hookspecs() -> list[Any]:
    from reach_core.builtin.notices import hookspecs

    return [hookspecs]


@hookimpl
def reach_storage() -> list[Storage]:
    from reach_core.builtin.sqlite.store import from_url

    return [Storage("sqlite", from_url)]


@hookimpl
def reach_escalators() -> list[type[Any]]:
    from reach_core.builtin.notices.log import LogEscalator

    return [LogEscalator]


@hookimpl
def reach_services() -> list[Service]:
    from reach_core.builtin.models.service import Models
    from reach_core.builtin.notices.service import Notices

    return [Models, Notices]
