"""Notices edits to a project's Python files and its `reach.toml`.

It compares the files' times and sizes a few times a second. That works on every system and in mounted folders, and
spares it the stream of events that a file watcher would get from the SQLite store in the same folder.
"""

import asyncio
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

_LOOK_EVERY = 0.25
_NOT_THE_PROJECTS = ("__pycache__", "node_modules", "site-packages")

_Stamps = dict[Path, tuple[int, int]]


class Edits:
    """Edits from now on to these files, and to the Python files in these folders at any depth."""

    def __init__(self, files: Collection[Path], folders: Collection[Path]) -> None:
        self._files = files
        self._folders = folders
        self._before = self._stamps()

    async def wait(self) -> list[Path]:
        """Return the files that were changed, added or removed, once an editor has finished saving them."""
        now, previous = self._before, self._before
        while now == self._before or now != previous:
            await asyncio.sleep(_LOOK_EVERY)
            now, previous = await asyncio.to_thread(self._stamps), now
        edited = sorted(path for path in now | self._before if now.get(path) != self._before.get(path))
        for path in edited:
            # Python would trust its bytecode if the source has kept its size, and its time to the second.
            with suppress(OSError):
                Path(cache_from_source(str(path))).unlink()
        return edited

    def _stamps(self) -> _Stamps:
        stamps = {}
        for path in (*self._files, *(file for folder in self._folders for file in _python_files(folder))):
            with suppress(OSError):  # it is missing, as for a moment while some editors save
                status = path.stat()
                stamps[path] = status.st_mtime_ns, status.st_size
        return stamps


def _python_files(top: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if _is_the_projects(Path(folder, name))]
        yield from (Path(folder, name) for name in files if name.endswith(".py") and not name.startswith("."))


def _is_the_projects(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _NOT_THE_PROJECTS:
        return False
    return not os.path.exists(folder / "pyvenv.cfg")  # noqa: PTH110 - Path.exists raises for a folder it may not enter
