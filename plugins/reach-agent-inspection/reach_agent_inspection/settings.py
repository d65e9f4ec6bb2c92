"""`[inspection]` in `reach.toml`: the rules of every check."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from reach_agent_inspection.prompts import PROMPTS
from reach_core import Settings

Phrase = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
CheckName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]


class Columns(Settings):
    """Names of columns that are not among the usual ones. An empty `id` or `created` ignores that column."""

    id: str | None = None
    title: Phrase | None = None
    body: Phrase | None = None
    created: str | None = None


class TitleRules(Settings):
    min_length: Annotated[int, Field(ge=0)] = 8
    max_length: Annotated[int, Field(ge=1)] = 150
    pattern: re.Pattern[str] | None = None
    vague_words: tuple[Phrase, ...] = (
        *("a", "an", "the", "it", "is", "me", "new", "please", "pls", "need", "help", "urgent", "asap", "question"),
        *("bug", "error", "issue", "problem", "broken", "not working", "does not work", "doesn't work"),
        *("test", "ticket", "untitled", "no subject"),
        *("求助", "紧急", "急", "在线等", "请", "帮忙", "看看", "一下"),
        *("有", "个", "了", "问题", "故障", "报错", "出错"),
        *("不能用", "用不了", "测试", "工单", "无标题"),
    )


class BodyRules(Settings):
    min_length: Annotated[int, Field(ge=0)] = 30
    sections: tuple[Phrase, ...] = ()
    placeholders: tuple[Phrase, ...] = (
        *("tbd", "todo", "n/a", "none", "see title", "see above", "see attached", "see attachment", "see screenshot"),
        *("as title", "as title said", "same as title", "details to follow", "to be added later", "no description"),
        *("无", "暂无", "略", "如题", "同上", "见标题", "见附件", "见截图", "如图", "待补充", "稍后补充"),
    )


class SensitiveRules(Settings):
    words: tuple[Phrase, ...] = (
        *("confidential", "internal only", "internal use only", "do not distribute", "top secret"),
        *("机密", "绝密", "内部资料", "仅限内部", "禁止外传", "请勿外传"),
    )
    patterns: dict[Phrase, re.Pattern[str]] = Field(default_factory=dict)
    allow: tuple[Phrase, ...] = ("主机密", "手机密", "随机密", "虚拟机密", "开机密", "计算机密", "交换机密", "拒绝密")
    """Harmless values and phrases. The defaults hold a sensitive word by accident, as 主机密码 (host password) does."""


class SimilarRules(Settings):
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.5


class InspectionSettings(Settings):
    history: Path | None = None
    export: Path | None = None
    encoding: str | None = None
    day_first: bool | None = None
    columns: Columns = Field(default_factory=Columns)
    title: TitleRules = Field(default_factory=TitleRules)
    body: BodyRules = Field(default_factory=BodyRules)
    sensitive: SensitiveRules = Field(default_factory=SensitiveRules)
    similar: SimilarRules = Field(default_factory=SimilarRules)
    model_checks: tuple[CheckName, ...] = ()
    prompts: dict[CheckName, Phrase] = Field(default_factory=dict)

    @property
    def model_prompts(self) -> dict[str, str]:
        """The prompt of each model check that is turned on."""
        return {name: (PROMPTS | self.prompts)[name] for name in self.model_checks}

    @field_validator("export")
    @classmethod
    def _require_spreadsheet(cls, path: Path | None) -> Path | None:
        if path and path.suffix.lower() not in (".csv", ".xlsx"):
            raise ValueError("the name must end in .csv or .xlsx")
        return path

    @model_validator(mode="after")
    def _require_prompts(self) -> Self:
        for name in self.model_checks:
            if name not in PROMPTS | self.prompts:
                raise ValueError(
                    f"model check {name!r} has no prompt: use one of {', '.join(PROMPTS)},"
                    f' or add {name} = "..." under [inspection.prompts]'
                )
        return self
