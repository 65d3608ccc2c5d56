from pathlib import Path

import pytest

from lit_aug import DataError, InputError
from lit_aug.core.text import read_text

pytestmark = pytest.mark.filterwarnings("error")
TEXT = "path,label\na.png,café\nb.png,猫\n"


def read(content, encoding=None):
    Path("file").write_bytes(content)
    return read_text("file", encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_unicode_is_no_guess(encoding, end):
    assert read(TEXT.replace("\n", end).encode(encoding)) == TEXT


@pytest.mark.parametrize("text", ["", "a", "a: +AGE-\n", "BMI,path\n"])
def test_ascii_is_no_guess(text):
    assert read(text.encode()) == read(text.encode() + b"\x1a") == text


@pytest.mark.parametrize(
    ("word", "encoding"), [("café", "cp1252"), ("£5", "cp1252"), ("кошка", "cp1251"), ("狗", "gbk"), ("いぬ", "cp932")]
)
@pytest.mark.parametrize("rows_before", [0, 30_000])
def test_a_code_page_is_asked_for(word, encoding, rows_before):
    text = "a.png,dog\n" * rows_before + f"b.png,{word}\n"
    with pytest.raises(DataError, match="save it as UTF-8"):
        read(text.encode(encoding))
    assert read(text.encode(encoding), encoding) == text


def test_a_given_encoding_is_used_and_checked():
    assert read("猫,いぬ\n".encode("cp932"), "cp932") == "猫,いぬ\n"
    with pytest.raises(DataError, match="cannot be read in the encoding utf-8"):
        read(TEXT.encode("utf-16"), "utf-8")
    for name in ("windows", "hex", 1252):
        with pytest.raises(InputError, match="encoding must be"):
            read(b"a", name)


@pytest.mark.parametrize("content", [b"PK\x03\x04\x14\0\x06\0\x08\0", b"a,b\n" * 100 + b"\0", b"a,\x81\x8d\n"])
def test_what_is_no_text_is_refused(content):
    with pytest.raises(DataError, match="save it as UTF-8"):
        read(content)
