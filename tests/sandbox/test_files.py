import base64

import pytest

from tests.support import image_block

PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"


@pytest.fixture
def box(tidied_box):
    return tidied_box


def test_write_makes_folders_and_read_gives_it_back(box):
    content = "one\r\ntwo 🦉\n" * 5000
    assert not box.use("write", file_path="a/b/c d.txt", content=content).is_error
    assert box.use("read", file_path="/workspace/a/b/c d.txt").text == content


def test_write_and_edit_keep_mode_and_links(box):
    box.bash("echo old > real; chmod 751 real; ln -s real link")
    box.use("write", file_path="link", content="new")
    box.use("edit", file_path="link", old_string="new", new_string="newer")
    assert box.bash("stat -c '%a' real; readlink link; cat real; ls -A | wc -l").text == "751\nreal\nnewer2\n"


@pytest.mark.parametrize(
    ("view_range", "expected"),
    [([1, 2], "1\n2\n"), ([499_999, 0], "499999\n500000\n"), ([500_000, 2**62], "500000\n"), ([3, 3], "3\n")],
)
def test_a_range_is_read_from_a_large_file(box, view_range, expected):
    box.bash("seq 500000 > big")
    assert box.use("read", file_path="big", view_range=view_range).text == expected


@pytest.mark.parametrize(
    ("prepare", "view_range", "complaint"),
    [
        ("true", None, "No such file"),
        ("mkdir f", None, "is a folder"),
        ("mkfifo f", None, "not a regular file"),
        ("ln -s /dev/zero f", None, "not a regular file"),
        ("seq 500000 > f", None, "view_range"),
        ("seq 500000 > f", [1, 0], "fewer lines"),
        ("seq 3 > f", [4, 5], "ends before line 4"),
        ("seq 3 > f", [0, 1], "count from 1"),
        ("seq 3 > f", [1], "two integers"),
        ("cp /bin/true f", None, "binary"),
        ("echo hello | iconv -t UTF-16 > f", None, "UTF-16"),
        (r"printf '\x89PNG\r\n\x1a\nrubbish' > f", None, "not a complete PNG"),
    ],
)
def test_what_cannot_be_read_says_why(box, prepare, view_range, complaint):
    box.bash(prepare)
    result = box.use("read", file_path="f", view_range=view_range)
    assert result.is_error
    assert complaint in result.text


@pytest.mark.parametrize(
    ("data", "kind", "media_type"),
    [
        (base64.b64decode(image_block((8, 8), "JPEG")["source"]["data"]), "image", "image/jpeg"),
        (PDF, "document", "application/pdf"),
    ],
    ids=["image", "pdf"],
)
def test_images_and_pdfs_are_known_by_content(box, data, kind, media_type):
    box.put("misnamed.txt", data)
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    assert box.use("read", file_path="misnamed.txt").content == [{"type": kind, "source": source}]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        pytest.param(b"Owl\x99\nx = 1\n", "x = 1", "x = 2", b"Owl\x99\nx = 2\n", id="case 28"),
        pytest.param(b"a\r\nb\r\nc\r\n", "a\nb", "A\nB\nB2", b"A\r\nB\r\nB2\r\nc\r\n", id="case 29"),
        pytest.param(b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc", id="case 29, last line"),
        pytest.param(b"a\r\nb\r\n", "\nb", "\nB", b"a\r\nB\r\n", id="case 29, starts at a line end"),
        pytest.param(b"a\r\nb\nc\nd\r\n", "b\nc", "B\nC", b"a\r\nB\nC\nd\r\n", id="case 29, mixed"),
        pytest.param(b"a\r\nb\r\n", "a\r\nb", "A\nB", b"A\r\nB\r\n", id="case 29, only the old text as read"),
        pytest.param(b"a\r\nb\r\n", "a\r\nb\r\n", "a\nb\n", b"a\nb\n", id="converting on purpose"),
        pytest.param(b"a\r\nb\r\n", "a\r\nb", "A\r\nB", b"A\r\nB\r\n", id="CRLF as read"),
        pytest.param(b"\xef\xbb\xbfa\n", "a", "\\1é", b"\xef\xbb\xbf\\1\xc3\xa9\n", id="byte-order mark"),
    ],
)
def test_an_edit_changes_no_other_byte(box, before, old, new, after):
    box.put("f", before)
    assert not box.use("edit", file_path="f", old_string=old, new_string=new).is_error
    assert box.get("f") == after


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [("x", "y", "occurs 2 times"), ("z", "y", "not found"), ("", "y", "must not be empty"), ("= 1", "é", "not UTF-8")],
)
def test_a_refused_edit_changes_nothing(box, old, new, complaint):
    box.put("f", b"\x99 x = 1, x = 2")
    result = box.use("edit", file_path="f", old_string=old, new_string=new)
    assert (result.is_error, complaint in result.text) == (True, True)
    assert box.get("f") == b"\x99 x = 1, x = 2"


def test_replace_all(box):
    box.put("f", b"x x")
    box.use("edit", file_path="f", old_string="x", new_string="xx", replace_all=True)
    assert box.get("f") == b"xx xx"


@pytest.mark.parametrize(
    ("data", "old", "complaint"),
    [(b"}\n}\n}\n", "}\n}\n", "occurs 2 times"), ("表".encode("shift_jis"), "\\", "split")],
)
def test_an_ambiguous_edit_is_refused(box, data, old, complaint):
    box.put("f", data)
    assert complaint in box.use("edit", file_path="f", old_string=old, new_string="/").text
    assert box.get("f") == data


def test_text_that_is_not_utf8_is_read_with_a_warning(box):
    box.put("f", "Müller".encode("cp1252"))
    assert box.use("read", file_path="f").text.startswith("[This is not UTF-8")
