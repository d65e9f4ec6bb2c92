"""The reference pages say what the code says."""

import json
import re
from pathlib import Path

import pytest

from reach_core import AgentOptions, Config, Context, Envelope
from reach_core.config import Limits, PluginSettings, SQLiteSettings, WorkerSettings
from reach_core.protocol.codes import CODES, Code
from reach_core.protocol.states import ENGINE, MOVES

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("plugins/*/README.md"), *ROOT.glob("benchmarks/*.md")]
)
TABLES = {"defaults", "lanes", "tags", "agents", "worker", "limits", "plugins", "sqlite"}


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def diagram():
    arrows = [f"    {a} {'-->' if who == ENGINE else '-.->'}|{when}| {b}" for (a, b), (who, when) in MOVES.items()]
    return "\n".join(["flowchart LR", *arrows])


def test_the_diagram_is_drawn_from_the_transition_table():
    assert f"```mermaid\n{diagram()}\n```" in page("protocol.md"), f"paste this:\n{diagram()}"


def test_the_codes_are_listed_as_their_table_has_them():
    rows = [f"| `{code}` | {', '.join(f'`{s}`' for s in m.states)} | {m.text} |" for code, m in CODES.items()]
    assert set(CODES) == set(Code)
    assert "\n".join(rows) in page("protocol.md")
    in_review = [code for code, meaning in CODES.items() if "manual_review" in meaning.states]
    assert [code for code in in_review if f"| `{code}` |" not in page("review.md")] == []


def test_every_field_of_the_envelope_is_described():
    assert [field for field in Envelope.__struct_fields__ if f"`{field}`" not in page("protocol.md")] == []


def test_every_member_of_the_context_is_described():
    members = [name for name in vars(Context) if not name.startswith("_")]
    assert [name for name in members if not re.search(rf"\| `[^|]*\b{name}\b", page("agents.md"))] == []


@pytest.mark.parametrize("model", [Config, AgentOptions, WorkerSettings, Limits, SQLiteSettings, PluginSettings])
def test_every_option_is_listed_with_its_default(model):
    listed = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", page("configuration.md"), re.MULTILINE))
    for name, field in model.model_fields.items():
        if model is not Config or name not in TABLES:
            default = "none" if field.default is None else f"`{json.dumps(field.default)}`"
            assert listed[name].strip() == default or (model is Config and field.default == {}), name


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = path.parent / file if file else path
        target = target / "README.md" if anchor and target.is_dir() else target
        headings = (
            re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor and target.exists() else []
        )
        anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(f"{file}#{anchor}")
    assert broken == []
