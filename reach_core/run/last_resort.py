"""Fails a call whose run could not write its last commit, for instance because an effect's state is not JSON.

Otherwise the call would stay under its worker's lease, with nothing running it, until that worker stops.
"""

from reach_core.calls.commit import Commit
from reach_core.calls.runtime import Runtime
from reach_core.calls.stored import load
from reach_core.logs import get_logger
from reach_core.protocol import keys
from reach_core.protocol.codes import Code
from reach_core.protocol.states import State
from reach_core.run.retries import summarise


async def fail_as_stored(runtime: Runtime, message_id: str, token: bytes, error: Exception) -> None:
    """This reads the call anew, since what is in memory is half changed, and may be what could not be written."""
    get_logger().error("cannot store the end of an attempt", message_id=message_id, exc_info=error)
    connection = runtime.connection
    await connection.flush()
    for stored in await connection.patiently(lambda: load(connection, [message_id])):
        call, commit = stored.call, Commit(runtime, stored.call.lane)
        commit.resume(call)
        if call.state is State.PROCESSING:  # or else it has been cancelled or reopened meanwhile
            commit.fence(keys.call(message_id), token)
            commit.release(call, waited=True)
            commit.abort(call, State.FAILED, Code.BUG, f"its attempt could not be stored: {summarise(error)}")
            commit.cancel_children(call)
            await commit.apply()
