"""`reach console` on a free port, and a client for it."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from httpx2 import AsyncClient, ConnectError

from benchmarks.processes import free_port, running
from benchmarks.project import REACH


@asynccontextmanager
async def console() -> AsyncIterator[AsyncClient]:
    """Serve the project in the working directory."""
    port, token = free_port(), secrets.token_urlsafe()
    with Path("reach.toml").open("a") as config:
        config.write(f'\n[console]\ntoken = "{token}"\n')
    headers = {"Authorization": f"Bearer {token}"}
    with running(REACH, "console", "--port", str(port)) as server:
        async with AsyncClient(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False
        ) as http:
            while server.poll() is None:
                with suppress(ConnectError):
                    (await http.get("/api/tasks")).raise_for_status()
                    break
                await asyncio.sleep(0.05)
            yield http
