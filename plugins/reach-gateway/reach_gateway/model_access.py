"""Finds the plugin that lends a model to a command with `model = "X"`."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from reach_core import Context, Reach
from reach_core.extend import Host
from reach_gateway.errors import OldCodeError


class ModelAccess:
    def __init__(self, reach: Reach) -> None:
        self._lenders = [lender for _, lender in Host(reach).plugins.collect("gateway_model_access")]

    def lend(self, ctx: Context, environment: dict[str, str]) -> AbstractAsyncContextManager[dict[str, str]]:
        """The variables for a command that runs inside the block."""
        if not self._lenders:
            raise OldCodeError("`model` on a command needs the plugin reach-capture: install it, or remove `model`")
        lent: AbstractAsyncContextManager[dict[str, str]] = self._lenders[0](ctx, environment)
        return lent


@asynccontextmanager
async def model_access(reach: Reach) -> AsyncIterator[ModelAccess]:
    yield ModelAccess(reach)
