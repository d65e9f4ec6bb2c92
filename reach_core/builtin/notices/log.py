"""The default escalator."""

from typing import ClassVar

from pydantic import BaseModel

from reach_core import Notice
from reach_core import Settings as BaseSettings
from reach_core.extend import get_logger


class LogEscalator:
    """Writes each notice to the log as a warning."""

    name: ClassVar[str] = "log"
    Settings: ClassVar[type[BaseModel]] = BaseSettings

    def __init__(self, settings: BaseModel) -> None:
        self._log = get_logger()

    async def send(self, notice: Notice) -> None:
        # Not the URL: whoever reads it can act on the call.
        self._log.warning(
            "needs a person",
            kind=notice.kind,
            task_id=notice.task_id,
            message_id=notice.message_id,
            agent_name=notice.agent,
            reason=notice.reason,
            command=notice.command,
        )
