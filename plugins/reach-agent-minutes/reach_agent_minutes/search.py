"""BM25 search over the passages of a folder's text files, in English and Chinese."""

import os
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from tantivy import Document, Filter, Index, Occur, Query, SchemaBuilder, TextAnalyzerBuilder, Tokenizer

from reach_agent_minutes import stop_words
from reach_agent_minutes.meeting import Passage
from reach_core import Failure

SUFFIXES = {".md", ".markdown", ".txt", ".rst"}
PASSAGE_CHARACTERS = 800
_HAN_RUN = re.compile("[\u3040-\u30ff\u3400-\u9fff]+")
_CHINESE_STOP_WORD = re.compile("|".join(stop_words.CHINESE.split()))

_Listing = tuple[tuple[Path, int, int], ...]


def search(folder: Path, query: str, limit: int) -> list[Passage]:
    """The best passages first. The index is kept in memory until a file is added, changed or removed."""
    if not folder.is_dir():
        raise Failure(f"[minutes] documents: {folder} is not a folder")
    return _library(folder, tuple(_list(folder))).search(query, limit)


class _Library:
    def __init__(self, passages: list[Passage]) -> None:
        words = TextAnalyzerBuilder(Tokenizer.simple()).filter(Filter.lowercase())
        words = words.filter(Filter.custom_stopword(stop_words.ENGLISH.split()))
        self._analyzer = words.filter(Filter.stemmer("english")).build()
        self._passages = passages
        schema = SchemaBuilder().add_text_field("text", tokenizer_name="words", index_option="freq")
        self._index = Index(schema.add_integer_field("number", stored=True).build())
        self._index.register_tokenizer("words", self._analyzer)
        with self._index.writer(num_threads=1) as writer:  # one thread, so that equal scores keep their order
            for number, passage in enumerate(passages):
                name = passage.source.rpartition(".")[0]
                writer.add_document(Document(number=number, text=_spaced(f"{name} {passage.text}")))
        self._index.reload()

    def search(self, query: str, limit: int) -> list[Passage]:
        # Built from terms rather than parsed, so that no character in a query is an operator.
        terms = dict.fromkeys(self._analyzer.analyze(_spaced(query)))
        any_term = [(Occur.Should, Query.term_query(self._index.schema, "text", term, "freq")) for term in terms]
        searcher = self._index.searcher()
        enough = Query.boolean_query(any_term, minimum_number_should_match=_terms_needed(len(terms)))
        hits = searcher.search(enough, limit, count=False).hits
        return [self._passages[searcher.doc(address).get_all("number")[0]] for _, address in hits]


def _terms_needed(terms: int) -> int:
    """A long query shares a word with some passage by chance, so a match needs a fifth of them, from two to four."""
    return 1 if terms <= 2 else min(max(terms // 5, 2), 4)


@lru_cache(maxsize=1)
def _library(folder: Path, listing: _Listing) -> _Library:
    return _Library([passage for path, *_ in listing for passage in _read(folder, path)])


def _list(folder: Path) -> Iterator[tuple[Path, int, int]]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = Path(parent, name)
            if path.suffix.lower() in SUFFIXES and not name.startswith(".") and path.is_file():
                status = path.stat()
                yield path, status.st_mtime_ns, status.st_size


def _read(folder: Path, path: Path) -> Iterator[Passage]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise Failure(f"{path} is not UTF-8 text: save it as UTF-8, or move it out of the documents") from None
    start, line = 0, 1
    while start < len(text):
        piece = _first_passage(text[start : start + PASSAGE_CHARACTERS + 1])
        if content := piece.strip():
            blank = piece[: piece.index(content)].count("\n")
            yield Passage(source=path.relative_to(folder).as_posix(), line=line + blank, text=content)
        start, line = start + len(piece), line + piece.count("\n")


def _first_passage(text: str) -> str:
    """End before a heading that follows some prose; failing that, and if need be, at the largest kind of break."""
    if heading := re.search(r"^[^#\n].*\n+(?=#{1,6} )", text, re.MULTILINE):
        return text[: heading.end()]
    if len(text) > PASSAGE_CHARACTERS:
        for mark in ("\n\n", "\n", "。", ". ", " "):
            if (end := text.rfind(mark, PASSAGE_CHARACTERS // 2)) > 0:
                return text[: end + len(mark)]
    return text


def _spaced(text: str) -> str:
    """Chinese has no spaces, so each two neighbouring characters count as a word."""

    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(map(str.__add__, run[0], run[0][1:])) or run[0]} "

    return _HAN_RUN.sub(pairs, _CHINESE_STOP_WORD.sub(" ", unicodedata.normalize("NFKC", text)))
