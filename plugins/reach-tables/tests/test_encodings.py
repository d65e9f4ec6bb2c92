import pytest
from reach_tables import UnreadableText, read_tables

ENGLISH = "The name node does not start"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (path := tmp_path / "in.csv").write_bytes(content)
        [table] = read_tables(path, lambda cells: "who" in "".join(cells).replace("\0", ""), **options)
        return [row.cell(1) for row in table.rows]

    return read


def export(names):
    rows = (f"{ENGLISH},{name},2027-01-04T10:{number % 60:02}:00Z\r\n" for number, name in enumerate(names))
    return "text,who,when\r\n" + "".join(rows)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *((word, "gbk") for word in ("张伟", "高", "朱镕基", "用户登录失败以后无法重新设置密码")),
        *((word, "cp1252") for word in ("Größe", "It’s", "configuração", "£5")),
        *((word, "utf-16") for word in ("Þórður École", "数据库连接超时 😀")),
        ("Größe\0", "utf-8"),
    ],
)
@pytest.mark.parametrize("times", [1, 60])
def test_one_word_is_not_drowned_out_by_english(read, word, encoding, times):
    names = ["Ann"] * 300 + [word] * times
    assert read(export(names).encode(encoding)) == names


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (["用户登录失败以后无法重新设置密码", "导出发票时连接超时", "张伟"], "gbk"),
        (["Größe ändern für Übung", "l’élève a déjà reçu « ça »", "¿Qué año? São João – 5 €"], "cp1252"),
        (["Núñez"], "cp1252"),
        (["José"], "cp1252"),
        (["—"], "gbk"),
    ],
)
def test_a_short_file_is_read_in_its_own_encoding(read, names, encoding):
    assert read(export(names).encode(encoding)) == names


def test_another_encoding_can_be_named(read):
    names = ["使用者無法登入系統", "陳怡君"]
    assert read(export(names).encode("cp950"), encoding="cp950") == names


@pytest.mark.parametrize(
    "content",
    [export(["Ann"]).encode("utf-16-le"), export(["数据库连接超时 Müller", "it’s"]).encode() + b"a,caf\xe9,b"],
    ids=["UTF-16 without its mark", "UTF-8 with a stray byte"],
)
def test_what_would_come_out_garbled_is_refused(read, content):
    with pytest.raises(UnreadableText):
        read(content)
