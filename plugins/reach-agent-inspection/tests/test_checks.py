import random

import pytest
from reach_agent_inspection.form import check_body, check_title
from reach_agent_inspection.hiding import secrets_of
from reach_agent_inspection.sensitive import Scanner
from reach_agent_inspection.settings import BodyRules, SensitiveRules, TitleRules
from reach_agent_inspection.similarity import BLOCK, TICKETS_PER_TERM, find_nearest
from reach_agent_inspection.tickets import Ticket


def rules(findings):
    return [finding.rule for finding in findings]


def scan(body, **settings):
    ticket = Ticket(title="A title", body=body)
    findings = list(Scanner(SensitiveRules(**settings)).check(ticket))
    return [finding.message for finding in findings], sorted(set(secrets_of(ticket, findings)))


def matches(tickets):
    return [[each.id for each in found if each.score >= 0.5] for found in find_nearest(tickets)]


@pytest.mark.parametrize(
    ("title", "broken"),
    [
        ("Login fails with an error", []),
        ("登录失败", []),
        ("JDK 17 CI", []),
        (" ", ["missing"]),
        ("Please help, it is not working", ["vague"]),
        ("紧急求助：有个问题", ["vague"]),
        ("VPN", ["too_short"]),
        ("长" * 76, ["too_long"]),
        ("Login\nfails", ["control_character"]),
        ("THE PRINTER IS ON FIRE", ["shouting"]),
        ("打印机又坏了！！", ["shouting"]),
    ],
)
def test_title(title, broken):
    assert rules(check_title(Ticket(title=title), TitleRules())) == broken


def test_title_rules_come_from_the_settings():
    own = TitleRules(pattern=r"^\[\w+\]", min_length=20, vague_words=[])
    assert rules(check_title(Ticket(title="help"), own)) == ["too_short", "pattern"]


@pytest.mark.parametrize(
    ("body", "broken"),
    [
        ("It has failed since Monday for all users of the app.", []),
        ("从周一开始，所有用户都无法登录应用。", []),
        ("", ["missing"]),
        ("!screenshot 1.png|width=300! https://example.com/a/very/long/path", ["no_text"]),
        ("<p>TBD</p>", ["placeholder"]),
        ("如题，见附件。", ["placeholder"]),
        ("login fails on the Android app since Monday.", ["repeats_title"]),
        ("It broke. https://example.com/a/very/long/path", ["too_short"]),
    ],
)
def test_body(body, broken):
    ticket = Ticket(title="Login fails on the Android app since Monday", body=body)
    assert rules(check_body(ticket, BodyRules())) == broken


@pytest.mark.parametrize(
    ("body", "lacking"),
    [
        ("h2. Steps\nopen it\n## Expected\na page", []),
        ("【复现步骤】打开页面 预期：显示首页", []),
        ("Steps:\n\nExpected: a page", ["Steps|复现步骤"]),
        ("1. Steps: open it, as expected of a user", ["Expected|预期"]),
    ],
)
def test_required_sections_need_a_heading_and_text(body, lacking):
    found = check_body(
        Ticket(title="t", body=body), BodyRules(min_length=0, sections=["Steps|复现步骤", "Expected|预期"])
    )
    assert [finding.message.split('"')[1] for finding in found] == lacking


@pytest.mark.parametrize(
    ("text", "secret", "kind"),
    [
        ("log in with password: {}.", "letmein", "password"),
        ("the password is {}, I think", "hunter2!", "password"),
        ('{{"db_password": "{}"}}', "two words", "password"),
        ("<name>ldap.password</name>\n<value>{}</value>", "s3cr3t", "password"),
        ("mysql --password {} -h db", "s3cr3t", "password"),
        ("mysql -uroot -p{} -h db", "letmein", "password"),
        ("/usr/bin/mysqldump -P3306 \\\n  -p'{}' shop", "two words", "password"),
        ('用mariadb-dump.exe -u ann -p"{}"导出', "123456", "password"),
        ("postgres://app:{}@db/main", "p@ss", "password"),
        ("curl -u admin:{} https://example.com", "letmein", "password"),
        ("curl -sSu admin:{}", "p@ss:w0rd", "password"),
        ("curl -uadmin:{} -O x", "abc", "password"),
        ("curl -H 'Accept: a; q=1' \\\n  --user 'ann@example.com:{}' x", "two words", "password"),
        ('curl.exe --user="ann:{}"', "s3cr3t", "password"),
        ("curl -u $ME:$PW --proxy-user ann:{} x", "s3cr3t", "password"),
        ("curl https://example.com -u {}:", "9f8e7d6c5b4a" * 2, "access token"),
        ("密码是{}，请勿修改", "Abc12345", "password"),
        ("登录密码：{}", "ａｂｃ１２３", "password"),
        ("用的是{}这个", "AKIA" + "Q7" * 8, "access token"),
        ("export X={}", "ghp_" + "a1B" * 12, "access token"),
        ("API_KEY = '{}'", "9f8e7d6c5b4a", "access token"),
        ("Authorization: Bearer {}", "9f8e7d6c5b4a3210", "access token"),
        ("{}-----END RSA PRIVATE KEY-----", "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIB\nAAAA==\n", "private key"),
        ("身份证号{}", "11010519491231002X", "resident ID number"),
        ("联系电话：{}", "138 0013 8000", "mobile number"),
        ("+86{}", "13800138000", "mobile number"),
        ("paid with {}", "4111 1111 1111 1111", "card number"),
    ],
)
def test_a_secret_is_located_and_not_quoted(text, secret, kind):
    [message], found = scan("First line\n" + text.format(secret))
    assert found == [secret]
    assert message.startswith(f"{kind} in line ")
    assert secret not in message


@pytest.mark.parametrize(
    "text",
    [
        "The password is wrong after a password reset, and the token: expired",
        "password=${DB_PASSWORD} password: ******** password=<yours> password=null,user=x",
        "String password = conf.getPassword(name); token = other.token",
        "MaxNewSize = 19306381312 at 1633022400000, order 4111111111111112, 110105194912310021",
        "Confidentiality matters; see http://host:8080/a@b",
        'curl -u ann x; curl --negotiate -u : x; curl -u "$USER:$PW_1" x; curl -u user:password x; curl -u a:$(pw) x',
        "curl x | docker run -u 1000:1000 y\ncurl x\nchown -u ann:staff y",
        'mysql -u root -p shop; mysql -P3306 --protocol=tcp; mysql -p"$PW"; mysql -p$PW; mysql -ppassword',
        "docker run --name mysql -p3306:3306 x\nmysql shop | tar -pxf -\nfind /var/lib/mysql -print",
        "忘记虚拟机密码，手机密码也无法重置",
    ],
)
def test_talk_of_secrets_is_no_secret(text):
    assert scan(text) == ([], [])


def test_words_match_whatever_their_case_width_or_spacing():
    messages, _ = scan("ＩＮＴＥＲＮＡＬ\n only，属于机\u200b密文件")
    assert messages == ['the word "internal only" in the body', 'the word "机密" in the body']


def test_sensitive_rules_come_from_the_settings():
    own = {"words": ["Bluebird"], "patterns": {"staff number": r"工号：(\d+)"}, "allow": ["changeit"]}
    assert scan("confidential bluebird 工号：4711 password=changeit", **own) == (
        ["staff number in line 1 of the body", 'the word "Bluebird" in the body'],
        ["4711"],
    )


def test_the_later_ticket_is_flagged_whatever_the_order_of_the_file():
    tickets = [
        Ticket(id="c", title="扫码登录之后页面白屏", body="安卓客户端扫码后白屏", created="2027-01-03T00:00"),
        Ticket(id="d", title="Invoice export times out", body="PDF export gives a 504", created="2027-01-04T00:00"),
        Ticket(id="a", title="安卓扫码登录后白屏", body="客户端扫码登录，页面白屏", created="2027-01-01T00:00"),
        Ticket(id="b", title="InvoiceExport times out", body="A 504 on export to PDF", created="2027-01-02T00:00"),
        Ticket(id="e", title="报销单无法提交", body="安卓客户端点击提交没有反应", created="2027-01-05T00:00"),
    ]
    assert matches(tickets) == [["a"], ["b"], [], [], []]
    assert matches(tickets[::-1]) == [[], [], [], ["b"], ["a"]]


@pytest.mark.parametrize(
    ("ids", "flagged"),
    [(["OPS-10", "OPS-9"], [["OPS-9"], []]), (["7", "3"], [["3"], []]), (["B-2", "A-1"], [[], ["B-2"]])],
)
def test_without_dates_ids_give_the_order_if_they_are_one_series(ids, flagged):
    assert matches([Ticket(id=name, title="Disk full on build agent") for name in ids]) == flagged


@pytest.mark.parametrize("titles", [[], ["alone"], ["", ""], ["the", "?"], ["printer", "network"]])
def test_tickets_with_nothing_in_common_match_nothing(titles):
    assert matches([Ticket(title=title) for title in titles]) == [[] for _ in titles]


@pytest.mark.parametrize("body", ["TBD", "如题，见附件"])
def test_a_shared_placeholder_does_not_make_tickets_similar(body):
    assert matches([Ticket(title="Printer jams", body=body), Ticket(title="VPN drops", body=body)]) == [[], []]


def test_every_copy_in_a_flood_points_to_the_first_ones():
    found = matches([Ticket(title="Disk full on build agent")] * (BLOCK + TICKETS_PER_TERM))
    assert found[:3] == [[], ["#1"], ["#1", "#2"]]
    assert all(each == ["#1", "#2", "#3"] for each in found[3:])


def test_reworded_tickets_are_found_among_thousands():
    chance, words = random.Random(1), [f"w{number}" for number in range(3000)]
    texts = [chance.sample(words, 30) for _ in range(2000)]
    texts += [[chance.choice(words) if chance.random() < 0.1 else word for word in text] for text in texts[:100]]
    found = matches([Ticket(title=" ".join(text[:10]), body=" ".join(text[10:])) for text in texts])
    assert found == [[]] * 2000 + [[f"#{number}"] for number in range(1, 101)]
