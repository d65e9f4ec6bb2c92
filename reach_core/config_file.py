"""Finds and parses `reach.toml`. Kept apart from its checking, which `reach --help` has no time to import."""

import os
import tomllib
from pathlib import Path
from typing import Any

from reach_core.errors import ConfigError


def find_config_file(path: str | Path | None) -> Path | None:
    """`path`, else `$REACH_CONFIG`, else the nearest `reach.toml` at or above the working directory."""
    if named := path or os.environ.get("REACH_CONFIG"):
        return Path(named)
    here = Path.cwd()
    return next((file for folder in (here, *here.parents) if (file := folder / "reach.toml").is_file()), None)


def read_config_file(path: str | Path | None) -> tuple[Path | None, dict[str, Any]]:
    """Read the file that `find_config_file` gives, if any."""
    if not (path := find_config_file(path)):
        return None, {}
    try:
        return path.resolve(), tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ConfigError(f"cannot read {path}: it is not UTF-8 text; save it as UTF-8") from error
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from error
