"""The `[mcp.X]` tables, and the secrets that they name."""

import os
from typing import Annotated, Any, Self

from pydantic import Field, RootModel, model_validator

from reach_core import AgentOptions, ReachError

_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_SHORTEST_SECRET = 8
"""A shorter value, such as "1", would be found all over a result that has nothing to do with it."""


class ServerUnavailable(ReachError):
    """An MCP server cannot be started or reached, or has not answered."""


class ServerSettings(AgentOptions):
    """The agent options among its keys apply to each of the server's tools."""

    command: Annotated[list[str], Field(min_length=1)] | None = None
    cwd: str = "."
    env: dict[str, str] = Field({}, repr=False)
    secret_env: tuple[_Variable, ...] = ()

    url: Annotated[str, Field(pattern=r"^https?://[^/]")] | None = None
    token_env: _Variable | None = None
    headers_env: dict[str, _Variable] = Field({})

    connect_timeout: Annotated[float, Field(gt=0)] = 60

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        others = {"token_env", "headers_env"} if self.command else {"cwd", "env", "secret_env"}
        if misplaced := sorted(others & self.model_fields_set):
            raise ValueError(f"{misplaced[0]} does not go with {'command' if self.command else 'url'}")
        return self

    def environment(self) -> dict[str, str]:
        return self.env | {variable: _secret(variable) for variable in self.secret_env}

    def headers(self) -> dict[str, str]:
        bearer = {"Authorization": f"Bearer {_secret(self.token_env)}"} if self.token_env else {}
        return bearer | {header: _secret(variable) for header, variable in self.headers_env.items()}

    def redact(self, value: Any) -> Any:
        """What a server says is stored, and it may repeat a secret. This puts the variable's name in its place."""
        for variable in filter(None, [*self.secret_env, self.token_env, *self.headers_env.values()]):
            if len(secret := os.environ.get(variable, "").strip()) >= _SHORTEST_SECRET:
                value = _replace(value, secret, f"${variable}")
        return value


class ServerTables(RootModel[dict[Annotated[str, Field(pattern=r"^\w[\w-]{0,39}$")], ServerSettings]]):
    """A name has no dot, since that parts it from the names of its tools."""


def _secret(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise ServerUnavailable(f"the variable {variable} is not set")
    return value


def _replace(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {_replace(key, old, new): _replace(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace(item, old, new) for item in value]
    return value.replace(old, new) if isinstance(value, str) else value
