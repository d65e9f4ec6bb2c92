"""A model provider in a process of its own, so that its work is in nobody's figures.

It prints its address, and serves until its stdin is closed. Then it prints when it sent each streamed token.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks.conversation import summary
from benchmarks.processes import running
from tests.support.model_server import Call, ModelServer, Reply, Request

TOKEN = "word "
TOKENS = 150
_TOKENS_A_SECOND = 50
_BEFORE_FIRST_TOKEN = 0.5


class Provider(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]

    def finish(self) -> dict[str, list[float]]:
        """For each prompt, the time of each token by `time.monotonic`, which all processes share."""
        return json.loads(self.process.communicate()[0])


@contextmanager
def provider() -> Iterator[Provider]:
    with running(sys.executable, "-m", __name__, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Provider(process.stdout.readline().decode().strip(), process)


def _respond(request: Request) -> Reply:
    if request.stream:
        return Reply(pieces=[TOKEN] * TOKENS, pace=1 / _TOKENS_A_SECOND, delay=_BEFORE_FIRST_TOKEN)
    book, turns = request.user.split()
    if request.turn + 1 < int(turns):
        return Reply(calls=[Call("look_up", {"book": book, "page": request.turn})])
    return Reply(summary(said.text for said in request.messages if said.role == "tool"))


if __name__ == "__main__":
    with ModelServer(_respond) as server:
        print(server.settings()["base_url"], flush=True)
        sys.stdin.read()
    print(json.dumps({request.user: request.piece_times for request in server.requests if request.stream}))
