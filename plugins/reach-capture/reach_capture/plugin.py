"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reach_core import hookimpl

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager

    from reach_core import Context
    from reach_core.extend import Service


@hookimpl
def reach_services() -> list[Service]:
    from reach_capture.patching import capturing

    return [capturing]


@hookimpl(optionalhook=True)
def gateway_model_access() -> list[Any]:
    return [_lend_model]


def _lend_model(ctx: Context, environment: dict[str, str]) -> AbstractAsyncContextManager[dict[str, str]]:
    from reach_capture.commands import lend_model

    return lend_model(ctx, environment)
