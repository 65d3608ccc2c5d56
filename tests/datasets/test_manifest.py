import random
import re
from pathlib import Path

import pytest

from lit_aug import ClassificationDataModule, ColorizationDataModule, DataError, LitAugError
from lit_aug.datasets.listing.splits import Entry
from tests.datasets.folders import assert_same_batches, class_folders, listed_files, save_photo

CLEAN = "path,label,split\nold/café.png,sea lion,train\nold/b 1.png,dog,train\nnew/c.png,dog,val\n"
EXPECTED = {
    "train": [Entry("old/b 1.png", "dog"), Entry("old/café.png", "sea lion")],
    "val": [Entry("new/c.png", "dog")],
}


@pytest.fixture(autouse=True)
def _files(_fresh_start):
    for name in ("old/café.png", "old/b 1.png", "new/c.png"):
        save_photo(name)


def read(content, **options):
    Path("list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return listed_files(Path.cwd(), Path("list.csv"), **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label,split", " File Name ,CLASS, Split"),
        CLEAN.replace("\n", ",,\n\n,,,,\n"),
        "Our photographs, spring,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("/", "\\").replace("new", ".\\new"),
        CLEAN.replace("val", "Validation").replace("old/b", "OLD/B").replace("é", "e\u0301"),
        CLEAN.replace("sea lion", "sea\xa0lion"),
    ],
)
def test_a_spreadsheets_file_reads_as_the_clean_one(content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.partition("\n")[2], "must have a header row with the columns path, label"),
        ("path,label\n", "has none"),
        (CLEAN.replace("split", "spilt"), "did you mean 'split'"),
        (CLEAN.replace("split", "class"), "one label column"),
        (CLEAN.replace("dog,val", "dog,"), "line 4: split is missing"),
        (CLEAN.replace("dog,val", ",val"), "line 4: label is missing"),
        (CLEAN.replace("val", "later"), "line 4: split must be one of"),
        (CLEAN.replace("dog,val", "Dog,val"), "line 4: the label 'Dog' is spelt 'dog' in line 3"),
        (CLEAN.replace("dog,val", "01,val").replace("dog", "1"), "the label '01' is spelt '1'"),
        (CLEAN.replace("sea lion", "#N/A"), "line 2: label is the spreadsheet error #N/A"),
        (CLEAN.replace("c.png", "d.png"), "line 4: the file 'new/d.png' does not exist"),
        (CLEAN.replace("new/", "C:\\new\\"), "a path on another computer"),
        (CLEAN + "new/c.png,dog,train\n", "line 5: new/c.png has the split 'train', but 'val' in line 4"),
        (CLEAN + "./new/c.png,cat,val\n", "has the label 'cat', but 'dog' in line 4"),
    ],
)
def test_what_is_ambiguous_is_named(content, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(content)


def test_what_is_left_out_is_counted():
    with pytest.warns(UserWarning, match="repeats 1 rows"):
        assert read(CLEAN + "new/c.png,dog,val\n") == EXPECTED


def test_a_file_in_a_format_that_cannot_be_read_stays_listed():
    Path("d.heic").touch()
    assert "d.heic" in [entry.path for entry in read(CLEAN + "d.heic,dog,val\n")["val"]]


def test_listed_classes_may_differ_in_case_alone():
    assert read(CLEAN.replace("sea lion", "Dog"), known=["dog", "Dog"])["train"][1].label == "Dog"


@pytest.mark.parametrize("ten", ["10", "10.0", '"10,00"', "1.00E+01"])
def test_numbers_as_labels_keep_their_order(ten):
    read(CLEAN.replace("dog", "2").replace("sea lion", ten))
    assert ClassificationDataModule("list.csv").classes == ["2", "10"]


def test_thousands_may_be_spaced():
    assert read(CLEAN.replace("sea lion", "1\u202f000"))["train"][1].label == "1000"


@pytest.mark.parametrize("module", [ClassificationDataModule, ColorizationDataModule])
def test_a_manifest_gives_the_batches_of_the_folder_that_it_lists(module):
    root = class_folders("photos", count=4)
    rows = [f"{path.relative_to(root)},{path.parent.name}" for path in sorted(root.rglob("*.png"), reverse=True)]
    for place in ("photos/all.csv", "apart.csv"):
        Path(place).write_text("\n".join(["path,label", *rows]))
    options = {"image_size": 12, "seed": 0, "num_workers": 0}
    for listed in (module("photos/all.csv", **options), module(root, manifest="apart.csv", **options)):
        for split in ("train", "val", "predict"):
            assert_same_batches(listed.batches(split), module(root, **options).batches(split))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("allow_missing", [False, True])
@pytest.mark.parametrize("separator", ",;\t")
def test_any_damage_gives_files_or_our_own_error(separator, allow_missing):
    rng, outcomes = random.Random(0), set()
    pieces = [*",;\t\"'\n\r\0#.\\/ ²\ud7ff", "..", "//", "C:", "~", "9" * 5000, "x" * 200_000, "test", "label"]
    for _ in range(300):
        content = bytearray(CLEAN.replace(",", separator).encode(rng.choice(["utf-8", "utf-8", "utf-8", "utf-16"])))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 2, 9])] = rng.choice([rng.randbytes(1), rng.choice(pieces).encode()])
        try:
            splits = read(bytes(content), allow_missing=allow_missing)
        except LitAugError:
            outcomes.add("error")
        else:
            outcomes.add("files")
            assert splits.keys() <= {"train", "val", "test"}
            assert all(allow_missing or Path(path).is_file() for split in splits.values() for path, *_ in split)
    assert outcomes == {"error", "files"}


@pytest.mark.parametrize("last", ['c.png,x,5" wide', 'c.png,x,"small', "c.png,x,\nthe end"])
def test_a_stray_quote_swallows_no_rows(last):
    Path("m.csv").write_text(f'path,label,note\na.png,x,"big\nb.png,x,\n{last}\n')
    with pytest.warns(UserWarning, match="note"), pytest.raises(DataError, match="line 2: a quote is not closed"):
        listed_files(Path.cwd(), Path("m.csv"), allow_missing=True)


def test_a_note_may_have_several_lines():
    Path("m.csv").write_text('path,label,note\na.png,x,"big\nred, 5"" wide" \nb.png,x,7" wide\n')
    with pytest.warns(UserWarning, match="note"):
        splits = listed_files(Path.cwd(), Path("m.csv"), allow_missing=True)
    assert splits == {"train": [Entry("a.png", "x"), Entry("b.png", "x")]}


@pytest.mark.parametrize("again", ["../twice/a.png", "{cwd}/twice/a.png"])
def test_a_file_in_two_splits_is_noticed_however_it_is_reached(again):
    save_photo("twice/a.png")
    Path("m.csv").write_text(f"path,label,split\na.png,x,train\n{again.format(cwd=Path.cwd())},x,val\n")
    with pytest.raises(DataError, match="has the split 'val', but 'train' in line 2"):
        listed_files(Path("twice"), Path("m.csv"))
