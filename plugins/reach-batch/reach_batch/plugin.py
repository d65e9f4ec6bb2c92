"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reach_core import Command, hookimpl

if TYPE_CHECKING:
    from reach_core.extend import Service


@hookimpl
def reach_services() -> list[Service]:
    from reach_batch.service import keep_batches

    return [keep_batches]


@hookimpl
def reach_commands() -> list[Command]:
    return [Command("batch", "Run an agent on every row of a table.", "reach_batch.command:batch")]
