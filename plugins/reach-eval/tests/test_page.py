from collections import Counter
from html.parser import HTMLParser

from reach_eval.page import side_by_side

MARKUP = '</pre><script>alert(1)</script><img src=x onerror="alert(2)"> &amp; {{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = Counter(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags[tag] += 1

    def handle_data(self, data):
        self.text += data


def test_what_models_and_users_wrote_stays_text(lab):
    lab.project.app("""
        from reach_core import Failure, agent

        @agent
        def repeat(text: str):
            if text.startswith("!"):
                raise Failure(text)
            return {text: f"{text}"}
    """)
    lab.project.write("cases.csv", "input\texpected\n" + f"{MARKUP}\t{{}}\n!{MARKUP}\t{MARKUP}\n")
    shown = lab.project.run("eval", "repeat", "--cases", "cases.csv", "--html", "page.html").stdout
    page = Page((lab.project.folder / "page.html").read_text(encoding="utf-8"))
    assert (page.tags["article"], page.tags["script"], page.tags["img"]) == (2, 0, 0)
    assert f"Failed: !{MARKUP}" in page.text and f"changed in {MARKUP}" in page.text
    assert MARKUP in shown


def test_only_the_words_that_differ_are_marked():
    before, after = side_by_side("Ship it on Monday, 请明天发货", "Ship it by Monday, 请今天发货", marked=True)
    assert [piece.text for piece in before if piece.differs] == ["on", "明"]
    assert [piece.text for piece in after if piece.differs] == ["by", "今"]
    assert "".join(piece.text for piece in after) == "Ship it by Monday, 请今天发货"
