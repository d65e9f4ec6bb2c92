import calendar
from datetime import date

import pytest
from reach_agent_minutes.dates import spells
from reach_agent_minutes.grounding import ground_actions, ground_background, ground_meeting
from reach_agent_minutes.meeting import Actions, Draft, Meeting, Passage
from reach_agent_minutes.quotes import Source

MINUTES = """\
# Ops weekly, 4 January 2027
Present: Dr. Li, Bo

- After the analysis we will **not**
  move the database on Friday. Dr. Li checks the backups by Thursday.
- Bo may buy disks
- Do not buy disks from Acme

会议决定暂不上线新版本。张伟负责在周五前修复登录问题。
"""


@pytest.mark.parametrize(
    ("quote", "sentence"),
    [
        ("Move the database on Friday", "After the analysis we will **not** move the database on Friday."),
        ("checks the backups", "Dr. Li checks the backups by Thursday."),
        ("Bo may buy disks.", "Bo may buy disks"),
        ("上线新版本", "会议决定暂不上线新版本。"),
    ],
)
def test_a_quote_is_widened_to_its_sentence_and_so_keeps_its_not(quote, sentence):
    assert Source(MINUTES, "the minutes").sentences(quote).text == sentence


@pytest.mark.parametrize(
    ("minutes", "shown"),
    [
        ("Rejected:\n- Buy disks\n  from Acme\n\n- Bo moves it\n", "Rejected: Bo moves it"),
        ("## Not agreed\n\n1. Bo moves it.\n", "Not agreed: Bo moves it."),
        ("- Rejected\n  - Buy disks\n  - Bo moves it\n", "Rejected: Bo moves it"),
        ("We met.\n**Rejected:**\nBo moves it\n", "Rejected: Bo moves it"),
        ("以下提议未通过：\n1、Bo moves it\n", "以下提议未通过: Bo moves it"),
        ("We did not agree that\nBo moves it.", "We did not agree that Bo moves it."),
        ("会议决定暂不\nBo moves it。", "会议决定暂不 Bo moves it。"),
        ("Rejected:\n- Buy disks\n\nBo moves it\n", "Bo moves it"),
        ("- Rejected:\n  - Buy disks\n- Bo moves it\n", "Bo moves it"),
        ("We met.\n- Bo moves it\n", "Bo moves it"),
        ("Present: Ann, Bo\n- Bo moves it\n", "Bo moves it"),
        ("**Rejected**\n- Bo moves it\n", "Rejected: Bo moves it"),
        ("Rejected\n--------\n\n- Bo moves it\n", "Rejected: Bo moves it"),
        ("Rejected ideas\n\uf0b7\tBuy disks\n\uf0b7\tBo moves it\n", "Rejected ideas: Bo moves it"),
        ("Rejected:\n\u2013 Buy disks\n\u2013 Bo moves it\n", "Rejected: Bo moves it"),
        ("Rejected:\n-Buy disks\n-Bo moves it\n", "Rejected: Bo moves it"),
        ("Rejected:\na) Buy disks\nb) Bo moves it\n", "Rejected: Bo moves it"),
        ("Rejected:\r- Buy disks\r- Bo moves it\r", "Rejected: Bo moves it"),
        ("否决：\n（1）买盘\n（2）Bo moves it\n", "否决: Bo moves it"),
        ("否决：\n1.买盘\n2.Bo moves it\n", "否决: Bo moves it"),
        ("-5 is when Bo moves it\n", "-5 is when Bo moves it"),
        ("1.5 is when Bo moves it\n", "1.5 is when Bo moves it"),
    ],
)
def test_a_quote_keeps_the_line_that_introduces_it(minutes, shown):
    assert Source(minutes, "the minutes").sentences("Bo moves it").text == shown


@pytest.mark.parametrize(
    ("quote", "complaint"),
    [("we will move the database", "is not in"), ("决定上线", "is not in"), ("…", "empty"), ("buy disks", "several")],
)
def test_a_quote_must_point_to_one_place(quote, complaint):
    with pytest.raises(ValueError, match=complaint):
        Source(MINUTES, "the minutes").sentences(quote)


@pytest.mark.parametrize(
    ("invented", "complaint"),
    [
        ({"attendees": ["Bo", "Ana"]}, "do not name 'Ana'"),
        ({"date": "2027-04-01", "date_quote": "4 January 2027"}, "date_quote"),
        ({"date": "2027-01-05", "date_quote": "5 January 2027"}, "date_quote"),
        ({"date": "2027-01-04"}, "date_quote"),
        ({"topics": [{"title": "Pay", "discussion": "Up.", "quote": "Pay goes up", "decisions": []}]}, "is not in"),
    ],
)
def test_what_the_minutes_do_not_say_is_refused(invented, complaint):
    meeting = Meeting.model_validate({"title": "Ops", "date": None, "attendees": [], "topics": []} | invented)
    with pytest.raises(ValueError, match=complaint):
        ground_meeting(meeting, MINUTES)


@pytest.mark.parametrize("wrong", [{"owners": ["Bo"]}, {"due": "Friday"}, {"due": "2027-01-07"}])
def test_an_owner_or_a_deadline_must_be_in_the_actions_own_quote(wrong):
    action = {"task": "Check backups", "owners": ["Li"], "due": "by Thursday", "quote": "checks the backups"}
    assert ground_actions(Actions(actions=[action]), MINUTES)[0].quote == "Dr. Li checks the backups by Thursday."
    with pytest.raises(ValueError, match="does not say"):
        ground_actions(Actions(actions=[action | wrong]), MINUTES)


@pytest.mark.parametrize(
    "quote",
    [
        "2027-01-24",
        "20270124",
        "24/1/27",
        "Sunday, Jan. 24th, 2027",
        "24 janvier 2027",
        "2027年1月24日",
        "二〇二七年一月二十四日",
    ],
)
def test_a_date_is_recognised_in_the_usual_spellings(quote):
    days = [date(2027, 1, 24), date(2027, 1, 4), date(2027, 2, 24), date(2026, 1, 24)]
    assert [spells(quote, day) for day in days] == [True, False, False, False]


def test_no_language_turns_an_english_month_into_another():
    for month in range(1, 13):
        quote = f"24 {calendar.month_abbr[month]} 2027"
        assert [other for other in range(1, 13) if spells(quote, date(2027, other, 24))] == [month]


def test_background_is_a_quote_of_its_passage_and_has_its_own_line():
    passages = [Passage(source="ops.md", line=10, text="# Backups\n\nThey run nightly.\nA restore takes an hour.")]

    def ground(text):
        return ground_background(Draft(summary="s", background=[{"text": text, "passage": 1}]), passages)

    assert ground("restore takes an hour") == [Passage(source="ops.md", line=13, text="A restore takes an hour.")]
    with pytest.raises(ValueError, match="is not in passage 1"):
        ground("A restore takes a minute.")
