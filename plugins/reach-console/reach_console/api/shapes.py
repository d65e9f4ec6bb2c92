"""What the API takes and gives."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from fastapi import Query, Response
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from reach_core import CallDetail, Lane, ReviewItem, State, TaskStatus

Limit = Annotated[int, Query(ge=1, le=1000)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Submission(_Body):
    agent: str = Field(max_length=200)
    payload: Any = None
    priority: Lane | None = None
    key: str | None = Field(default=None, min_length=1, description="The same agent and key give the same task.")
    session: str | None = Field(default=None, description="The tasks of a session run one at a time, in order.")
    at: AwareDatetime | None = Field(default=None, description="The task waits until then.")
    labels: dict[str, str] = {}


class Signed(_Body):
    by: str = Field(default="api", min_length=1, max_length=100, description="Who acts, for the record.")


class OnOneCall(Signed):
    edition: int | None = Field(
        default=None, description="From the review list. Refuses the action if the call has moved on."
    )


class Edit(OnOneCall):
    payload: Any = Field(default=None, description="Leave it out to keep the payload; `null` is a payload.")

    @property
    def edit(self) -> Any:
        return self.payload if "payload" in self.model_fields_set else msgspec.UNSET


class Retry(Edit):
    max_tokens: int | None = Field(default=None, gt=0, description="Replaces the task's cap.")
    max_cost: float | None = Field(default=None, gt=0, description="Replaces the task's cap.")
    from_start: bool = Field(default=False, description="Forgets what the call has done, and does all of it again.")
    keep: bool = Field(default=False, description="Keeps its results, though it cleaned up after it failed.")


class Completion(OnOneCall):
    result: Any


class Selection(Signed):
    agent: str | None = None
    reason: str | None = Field(default=None, description="A code, or a part of the reason.")


@dataclass
class Problem:
    error: str


@dataclass
class Submitted:
    task_id: str


@dataclass
class Cancelled:
    cancelled: bool


@dataclass
class Signalled:
    """`is_new` is false if the task has had this signal's key before."""

    task_id: str
    is_new: bool


class Outcome(msgspec.Struct, omit_defaults=True):
    """`result` is there once the task has completed. `message_id` names the call that failed or is in review."""

    task_id: str
    state: State
    result: Any = msgspec.UNSET
    error: str | None = None
    reason: str | None = None
    message_id: str | None = None


_REFERENCE = "#/components/schemas/{name}"
_SHAPES = Problem, Submitted, Cancelled, Signalled, Outcome, TaskStatus, ReviewItem, CallDetail


def gives(shape: Any, *statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's responses for OpenAPI. FastAPI cannot describe the core's structs itself."""
    [schema], _ = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
    return {status: {"content": {"application/json": {"schema": schema}}} for status in statuses or [200]}


def respond(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def schemas() -> dict[str, Any]:
    """What `gives` refers to, by name."""
    return msgspec.json.schema_components(_SHAPES, ref_template=_REFERENCE)[1]
