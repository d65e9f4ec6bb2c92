"""Tickets from a file, as trackers and spreadsheets save them."""

import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from reach_agent_inspection.dates import read_dates
from reach_agent_inspection.settings import Columns, InspectionSettings
from reach_agent_inspection.tables import Row, read_tables, read_text
from reach_agent_inspection.text import gist
from reach_agent_inspection.tickets import Ticket

# Where a file has several, the first wins: people know a Jira ticket by its key, not its id.
USUAL_NAMES = {
    "id": "issue key, work item key, key, issue id, ticket id, id, ticket number, number, bug id,"
    " 问题关键字, 事务密钥, 关键字, 问题ID, 事务ID, 工单编号, 工单号, 工单ID, 问题编号, Bug编号, 编号, 单号",
    "title": "summary, title, subject, short description, 标题, 工单标题, 问题标题, Bug标题, 概要, 摘要, 主题",
    "body": "description, body, details, content, text,"
    " 描述, 问题描述, 工单描述, 详细描述, 正文, 内容, 工单内容, 详情, 重现步骤",
    "created": "created, created at, created on, created date, date created, created time, creation date, opened, date,"
    " 创建时间, 创建日期, 已创建, 提交时间, 提交日期, 日期",
}


def read_tickets(path: Path, settings: InspectionSettings) -> list[Ticket]:
    """Read CSV, TSV, a workbook or a JSON list. A `ValueError` names the place and the cause."""
    if path.suffix.lower() == ".json":
        return _from_json(read_text(path, settings.encoding))
    header = _Header(settings.columns)
    tables = list(read_tables(path, settings.encoding, header.fits))
    if not tables:
        raise ValueError(header.complaint())
    records = _without_repeats(record for table in tables for record in _records(table, header.locate(table[0][1])))
    cells = {place: record["created"] for place, record in records.items() if record.get("created")}
    dates = read_dates(cells, settings.day_first)
    return [Ticket.model_validate({**record, "created": dates.get(place)}) for place, record in records.items()]


def _from_json(text: str) -> list[Ticket]:
    try:
        return TypeAdapter(list[Ticket]).validate_json(text)
    except ValidationError as error:  # its own text quotes the input, which may hold a secret
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise ValueError(f"{place}: {first['msg']}; expected a list of {{{', '.join(Ticket.model_fields)}}}") from None


class _Header:
    """Recognises the row that names the columns."""

    def __init__(self, columns: Columns) -> None:
        configured = columns.model_dump(exclude_none=True)
        self._names = {
            field: [configured[field]] if field in configured else usual.split(", ")
            for field, usual in USUAL_NAMES.items()
            if configured.get(field) != ""
        }
        self._required = [field for field in self._names if field in ("title", "body", *configured)]
        self._missing = self._required

    def locate(self, cells: list[str]) -> dict[str, int]:
        columns = {_plain(cell): number for number, cell in reversed(list(enumerate(cells)))}
        return {
            field: columns[name]
            for field, names in self._names.items()
            for name in map(_plain, reversed(names))
            if name in columns
        }

    def fits(self, cells: list[str]) -> bool:
        found = self.locate(cells)
        missing = [field for field in self._required if field not in found]
        self._missing = min(self._missing, missing, key=len)
        return not missing

    def complaint(self) -> str:
        """What the likeliest of the rows that did not fit was lacking."""
        lacks = " and ".join(f"no {field} column ({', '.join(self._names[field][:3])})" for field in self._missing)
        return f'found {lacks}; name yours under [inspection.columns], such as {self._missing[0]} = "Name"'


def _plain(name: str) -> str:
    return gist(name).replace(" ", "") or name


def _records(table: list[Row], columns: dict[str, int]) -> Iterator[tuple[str, dict[str, str]]]:
    (_, header), *rows = table
    for place, cells in rows:
        if any(cells[len(header) :]) or len(cells) == 1:
            raise ValueError(
                f"{place}: the header has {len(header)} cells and this row has {len(cells)};"
                " put text that holds a separator or a line break in double quotes"
            )
        if cells != header:  # exports that were joined repeat it
            record = {field: cells[number] if number < len(cells) else "" for field, number in columns.items()}
            record["id"] = re.sub(r"^(\d+)\.0$", r"\1", record.get("id", ""))
            yield place, record


def _without_repeats(records: Iterator[tuple[str, dict[str, str]]]) -> dict[str, dict[str, str]]:
    """A ticket that is listed twice counts once. Two different tickets cannot share an id."""
    kept: dict[str, dict[str, str]] = {}
    places: dict[str, str] = {}
    for place, record in records:
        first = places.setdefault(record["id"], place) if record["id"] else place
        if kept.setdefault(first, record) != record:
            raise ValueError(f"{first} and {place} hold different tickets with the same id, {record['id'][:40]!r}")
    return kept
