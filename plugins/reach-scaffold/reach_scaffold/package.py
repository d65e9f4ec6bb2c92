"""Writes a package from the files under `templates/`: those of `common`, and those of its kind."""

import shutil
from pathlib import Path
from string import Template

from reach_core import UsageError
from reach_scaffold.names import Names

KINDS = ("agent", "adapter", "escalator", "metrics")
_TEMPLATES = Path(__file__).with_name("templates")


def write_package(names: Names) -> Path:
    """Write a new folder in the current one, whole or not at all."""
    files = _render(names)
    folder = Path(names.distribution)
    try:
        folder.mkdir()
    except FileExistsError:
        raise UsageError(f"{folder} already exists, and is left as it is: move it, or choose another name") from None
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
    except BaseException:
        shutil.rmtree(folder)
        raise
    return folder


def _render(names: Names) -> dict[str, str]:
    values = {key: getattr(names, key) for key in ("kind", "name", "distribution", "package", "plugin", "camel")}
    values["variable"] = names.name.upper().replace("-", "_")
    values["dependencies"] = '"httpx2[socks]>=2.18,<3"' if names.kind == "adapter" else ""
    parts = {
        path.stem: Template(path.read_text(encoding="utf-8")).substitute(values)
        for group in ("common", names.kind)
        for path in (_TEMPLATES / group).glob("*.tmpl")
    }
    return {
        "README.md": f"{parts.pop('README.md')}\n{parts.pop('usage.md')}",
        "pyproject.toml": parts.pop("pyproject.toml"),
        f"tests/test_{names.package}.py": parts.pop("test.py"),
        f"{names.package}/py.typed": "",
    } | {f"{names.package}/{name}": text for name, text in parts.items()}
