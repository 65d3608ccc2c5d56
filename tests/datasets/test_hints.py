import json
import random
from pathlib import Path

import pytest

from lit_aug import LitAugError
from lit_aug.datasets import Hint, read_hints
from lit_aug.datasets.hints import hints_by_photo

CLEAN = "x,y,color,file\n10,20.5,#ff0000,café/a.jpg\n3,4,teal,\n"
EXPECTED = [(10, 20.5, (255, 0, 0), "café/a.jpg"), (3, 4, (0, 128, 128), None)]
FIRST, SECOND = {"x": 10, "y": 20.5, "color": [255, 0, 0]}, {"X": "3", "y": 4, "colour": "Teal"}
AS_JSON = json.dumps([FIRST | {"file": "café/a.jpg"}, SECOND])


def read(content, name="hints.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [hint[:4] for hint in read_hints(name, **options)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,,\n", ",,\n")),
        *(CLEAN.replace(",", separator) for separator in ("\t", "|", " , ")),
        "sep=;\n" + CLEAN.replace(",", ";").replace("20.5", "20,5"),
        'Hints, for the "album",,\n\n' + CLEAN.replace("x,y,color,file", ' X (px),"Y", Colour ,File Name'),
        CLEAN.replace("\n3,", "\n# the sky\nx,y,color,file\n3,"),
        "file,r,g,b,y,x\ncafé/a.jpg,255,0,0,20.5,10\n,0,128,128,4.0,3",
        CLEAN.replace("#ff0000", '"rgb(255, 0, 0)"').replace("teal", "0 128 128"),
        CLEAN.replace("#ff0000", "FF0000").replace("teal", "008080"),
        AS_JSON,
        AS_JSON.encode("utf-8-sig"),
        json.dumps({"café/a.jpg": [FIRST], "hints": [SECOND]}),
    ],
)
def test_every_way_of_saving_gives_the_same_hints(content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("1,2,red\n", "header row with the columns x, y"),
        ("x,y\n1,2\n", "line 2: color is missing"),
        ("x,y,color\n\n1,2,redish\n", "line 3: color must be .* got 'redish'"),
        ('x,y,color\n1,2,"rgb(300,0,0)"\n', "color must be"),
        ("x,y,color\n1,2,#ff000080\n", "color must be"),
        ("x,y,color\n1,2,255,0,0\n", "more cells than the header"),
        ("x,y,color\nnan,2,red\n", "x must be a number"),
        ("x;y;color\n1.234;2;red\n", "thousands separator"),
        ('x,y,color\n"1,234",2,red\n', "thousands separator"),
        ("x,y,color,fille\n1,2,red,a.jpg\n", "did you mean 'file'"),
        ("x,y,color,colour\n1,2,red,blue\n", "one color column"),
        ('x,y,color,file\n1,2,red,"a.jpg\n3,4,blue,b.jpg\n', "line 2: a quote is not closed"),
        ("x,y,color\n0.25,0.5,red\n1,0.1,red\n", "in pixels"),
        ("x (%),y (%),color\n25,50,red\n", "in pixels"),
        ("x [mm],y [mm],color\n25,50,red\n", "in pixels"),
        ("x,y,color,scan\n1,2,red,a.JPG\n", "call that column 'file'"),
        ('[{"x": 1, "y": 2, "color": "red", "scan": "a.png"}]', "call that column 'file'"),
        (b"PK\x03\x04...", "workbook"),
        ('[{"x": 1, "y": 2, "color": [1.0, 0, 0]}]', "hint 1: color must be .* 0..255"),
        ('[{"x": 1, "y": 2, "color": "red"},]', "not valid JSON"),
        ("[[1, 2, 3]]", "hint 1 must be like"),
        *((f"x,y,color,size\n5,6,red,{size}", "line 2: size must be") for size in ("0", "-2", "0.05", "big")),
        ("x,y,color,size (mm)\n5,6,red,4", "size in pixels"),
    ],
)
def test_what_is_unclear_is_named(content, cause):
    with pytest.raises(LitAugError, match=cause):
        read(content)


@pytest.mark.filterwarnings("error")
def test_a_code_page_is_asked_for():
    with pytest.raises(LitAugError, match="--encoding"):
        read(CLEAN.encode("cp1252"))
    assert read(CLEAN.replace("café", "кафе").encode("cp1251"), encoding="cp1251")[0][3] == "кафе/a.jpg"


@pytest.mark.parametrize("x", ["1,300.0", "1.300,00", "1 300,0", "1\u202f300"])
def test_thousands_that_are_no_decimals(x):
    assert read(f"x;y;color\n{x};2;red\n")[0][0] == 1300


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "content",
    [
        "x,y,color,size\n5,6,red,2.5\n7,8,red,\n",
        "Size (px);x;y;color\n2,5;5;6;red\n;7;8;red",
        '[{"x": 5, "y": 6, "color": "red", "size": 2.5}, {"x": 7, "y": 8, "color": "red", "size": null}]',
    ],
)
def test_a_hint_may_have_a_size(content):
    Path("hints").write_text(content)
    assert [hint.size for hint in read_hints("hints")] == [2.5, None]


def test_a_file_named_twice_in_json_keeps_both_lists():
    assert len(read(f'{{"a.jpg": [{json.dumps(FIRST)}], "a.jpg": [{json.dumps(SECOND)}]}}')) == 2


def test_another_column_is_ignored_aloud():
    with pytest.warns(UserWarning, match="ignoring 'note'"):
        assert read('x,y,color,note\n1,2,red,"two,\nlines"\n') == [(1, 2, (255, 0, 0), None)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("sample", [CLEAN, CLEAN.replace(",", ";"), AS_JSON, json.dumps({"a": [FIRST]})])
def test_any_damage_gives_hints_or_our_own_error(sample):
    rng = random.Random(0)
    pieces = [*',;\t"\n\r\0#[]{}:-.\\/ ²', "1e999", "NaN", "null", "true", "{}", "[]", "9" * 5000, "hsl(9,9%,9%)", "r"]
    outcomes = set()
    for _ in range(400):
        content = bytearray(sample.encode(rng.choice(["utf-8", "utf-8", "utf-8", "utf-16"])))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 2, 9])] = rng.choice([rng.randbytes(1), rng.choice(pieces).encode()])
        try:
            hints = read(bytes(content))
            hints_by_photo(read_hints("hints.csv"), ["café/a.jpg", "a"])
        except LitAugError:
            outcomes.add("error")
        else:
            outcomes.add("hints")
            assert all(abs(x + y) < float("inf") and len(bytes(color)) == 3 for x, y, color, _ in hints)
    assert outcomes == {"error", "hints"}


def test_a_hint_finds_its_photograph_by_the_end_of_its_path():
    photos = ["old/a.jpg", "new/a.jpg", "new/b.jpg"]
    everywhere, old, b, stray = (Hint(0, 0, "red", file) for file in (None, r".\old\a.jpg", "B.JPG", "c.jpg"))
    with pytest.raises(LitAugError, match="'c.jpg' is not among or near the inputs"):
        hints_by_photo([old, everywhere, b, stray], photos)
    Path("new").mkdir()
    Path("new/c.jpg").touch()
    with pytest.warns(UserWarning, match="1 files with hints are not among the inputs, such as 'c.jpg'"):
        found = hints_by_photo([old, everywhere, b, stray], photos)
    assert found == {"old/a.jpg": [old, everywhere], "new/a.jpg": [everywhere], "new/b.jpg": [everywhere, b]}
    with pytest.raises(LitAugError, match="could be old/a.jpg or new/a.jpg"):
        hints_by_photo([Hint(0, 0, "red", "a.jpg")], photos)
    with pytest.raises(LitAugError, match="no hint's file is among the inputs"):
        hints_by_photo([stray], photos)


def test_an_ignored_column_is_told_of_the_size():
    with pytest.warns(UserWarning, match="ignoring 'side', 'radius'; known: .* size"):
        assert read("x,y,color,side,radius\n3,4,teal,left,5\n") == EXPECTED[1:]
