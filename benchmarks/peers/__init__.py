"""The systems that Agent-Reach is compared with. Each has a `start()` that yields a `System` or a `ToolLoop`."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import ROOT


class Peer(NamedTuple):
    setup: str
    durable: bool
    separate: bool
    """Whether its client and its workers are separate processes."""


PEERS = {
    "taskiq": Peer("taskiq on Redis Streams", durable=True, separate=True),
    "celery": Peer("Celery on Redis, late acks", durable=True, separate=True),
    "langgraph": Peer('LangGraph, SQLite checkpoints, `durability="sync"`', durable=True, separate=False),
    "dbos": Peer("DBOS on PostgreSQL", durable=True, separate=False),
    "autogen": Peer("AutoGen in memory", durable=False, separate=False),
}

ENVIRONMENT = ROOT / ".venv-bench"
PYTHON = ENVIRONMENT / "bin" / "python"


def install() -> None:
    """Give the peers an environment of their own, so that their pins never hold back the workspace's packages."""
    wanted = Path(__file__).with_name("requirements.txt")
    installed = ENVIRONMENT / wanted.name
    if installed.exists() and installed.read_text() == wanted.read_text():
        return
    print(f"installing the peers in {ENVIRONMENT}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", "--clear", ENVIRONMENT], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "-r", wanted], check=True, stdout=sys.stderr)
    installed.write_text(wanted.read_text())
