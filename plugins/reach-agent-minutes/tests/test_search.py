import pytest
from reach_agent_minutes.search import PASSAGE_CHARACTERS, search

from reach_core import Failure


@pytest.fixture
def folder(tmp_path):
    files = {
        "ops.md": "# Backups\n\nThe database is backed up nightly.\n\n# Migration\n\nWe migrated the database.\n",
        "team/报销.TXT": "差旅报销须在三十天内提交，超过五千元由总监审批。",
        "team/lunch.txt": "The canteen opens at noon.",
        ".git/old.md": "database migration",
        "ops.png": "database migration",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path


def places(folder, query):
    return [(passage.source, passage.line) for passage in search(folder, query, 5)]


def test_the_best_passage_comes_first_whatever_the_form_of_a_word(folder):
    assert places(folder, "Migrating the databases") == [("ops.md", 5), ("ops.md", 1)]


def test_chinese_is_searched_without_spaces(folder):
    assert places(folder, "讨论了报销的审批流程") == [("team/报销.TXT", 1)]


@pytest.mark.parametrize("query", ["", "the", "quantum", 'text:"( AND *'])
def test_a_query_that_shares_no_word_finds_nothing(folder, query):
    assert places(folder, query) == []


@pytest.mark.parametrize("query", ["We have purple zebras that juggle at noon", "我们的问题是紫色斑马在提交杂技表演"])
def test_common_words_and_one_chance_word_are_no_match(folder, query):
    (folder / "chat.md").write_text("We have heard that.\n我们的问题是什么？", encoding="utf-8")
    assert places(folder, query) == []


def test_the_index_follows_the_folder(folder):
    assert places(folder, "canteen") == [("team/lunch.txt", 1)]
    (folder / "team/lunch.txt").write_text("Closed.")
    (folder / "news.md").write_text("\n\nA new canteen.")
    assert places(folder, "canteen") == [("news.md", 3)]


def test_a_long_document_is_found_by_the_passage(folder):
    (folder / "long.txt").write_text("Nothing here.\n" * 1000 + "The needle.\n" + "无" * 5000, encoding="utf-8")
    [passage] = search(folder, "needle", 5)
    assert len(passage.text) <= PASSAGE_CHARACTERS + 1
    assert passage.line + passage.text.splitlines().index("The needle.") == 1001


def test_what_cannot_be_read_is_named(folder):
    with pytest.raises(Failure, match="absent is not a folder"):
        search(folder / "absent", "query", 5)
    (folder / "old.txt").write_bytes("旧文档".encode("gb18030"))
    with pytest.raises(Failure, match=r"old\.txt is not UTF-8"):
        search(folder, "query", 5)
