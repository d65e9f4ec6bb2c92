"""What `reach new` writes and refuses. tests/packaging installs each kind, runs its tests and uses it."""

import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from reach_scaffold.command import new
from reach_scaffold.package import KINDS

from reach_core import UsageError


def write(*arguments):
    return CliRunner().invoke(new, arguments, catch_exceptions=False)


def test_the_path_is_the_only_output_and_the_next_steps_follow(sqlite_project):
    done = sqlite_project.run("new", "agent", "word_count")
    assert done.stdout == "reach-agent-word-count\n"
    assert 'pip install -e "./reach-agent-word-count[test]"' in done.stderr
    assert "already exists" in sqlite_project.run("new", "agent", "word-count", check=2).stderr


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["class", "a-1_b", "x" * 40])
def test_a_package_is_well_formed_and_never_asks_an_index_for_the_core(kind, name):
    folder = Path(write(kind, name).stdout.strip())
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    [module] = project["entry-points"]["reach"].values()
    assert (folder / module.replace(".", "/")).with_suffix(".py").is_file()
    assert "reach" not in str([project["dependencies"], project["optional-dependencies"]])
    for path in folder.rglob("*.py"):
        compile(path.read_text(), path, "exec")


@pytest.mark.parametrize("typed", ["WordCount", " Word  Count ", "word.count", "reach-agent-word_count", "WORD_COUNT"])
def test_a_name_is_normalised(typed):
    assert 'reach run word_count "' in write("Agent", typed).stderr
    assert Path("reach-agent-word-count/reach_agent_word_count/agents.py").is_file()


@pytest.mark.parametrize("typed", ["", "../up", "a/b", "9lives", "工单", "a--b", "a-", 'a"b', "a\nb", "x" * 41])
def test_a_name_that_no_package_can_have_is_refused(typed, tmp_path):
    with pytest.raises(UsageError, match="cannot name a package"):
        write("agent", typed)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("name", "message"), [("worker", "the core uses"), ("scaffold", "already installed")])
def test_a_taken_name_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        write("metrics", name)


def test_an_existing_folder_is_left_as_it_is(tmp_path):
    (readme := tmp_path / "reach-agent-mine" / "README.md").parent.mkdir()
    readme.write_text("my work")
    with pytest.raises(UsageError, match="already exists"):
        write("agent", "mine")
    assert list(readme.parent.iterdir()) == [readme]
    assert readme.read_text() == "my work"


def test_a_full_disk_leaves_no_half_package(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(OSError, match="No space"):
        write("agent", "mine")
    assert list(tmp_path.iterdir()) == []
