"""Which classes a folder, a manifest or a Hugging Face set has, and what is asked about."""

import contextlib
from pathlib import Path

import pytest
from PIL import Image
from torch.utils.data import DataLoader, Subset

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, ColorizationDataModule, DataError, InputError
from lit_aug.checkpoint.record import Record
from lit_aug.datasets.metadata import labels_of
from tests.datasets.folders import files_of, tree

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lit_aug", "ignore:.*ignoring")


def module(root="data", **options):
    return ClassificationDataModule(root, val_fraction=0, **options)


def manifest(header, *rows):
    tree(*(f"{number}.png" for number in range(len(rows))))
    Path("data/m.csv").write_text("\n".join([f"path,{header}", *(f"{at}.png,{row}" for at, row in enumerate(rows))]))
    return "data/m.csv"


@pytest.fixture(params=["folders", "manifest"])
def labelled(request):
    """Makes a root that has these labels."""
    if request.param == "manifest":
        return lambda labels: manifest("label", *(f'"{each}"' for each in labels))
    return lambda labels: tree(*(f"{each}/0.png" for each in labels))


@pytest.mark.parametrize(
    "labels",
    [
        ["-1", "2", "10"],
        ["002", "10"],
        ["10", "2", "x"],
        ["golden retriever", "labrador retriever", "pug"],
        ["goldfish, Carassius auratus", "tench, Tinca tinca"],
    ],
)
def test_folders_and_manifests_have_one_order(labelled, labels):
    assert module(labelled(labels[::-1])).classes == labels


@pytest.mark.parametrize(
    ("labels", "option"),
    [
        (["Cat", "cat"], "classes"),
        (["dog", "dog."], "classes"),
        (["sea lion", "sea_lion"], "classes"),
        (["01", "1"], "classes"),
        (["cat", "nan"], "classes"),
        (["0.5", "1.5", "unknown"], "classes"),
        ([str(3 * each) for each in range(25)], "classes"),
        (["clear", "clear road", "road"], "multilabel"),
        (["cat,dog", "dog,fox"], "multilabel"),
        (["cat;dog", "fox"], "multilabel"),
    ],
)
def test_doubtful_labels_are_asked_about(labelled, labels, option):
    data = module(root := labelled(labels))
    with pytest.raises(DataError, match=option):
        data.source("train")
    data.classes = labels
    assert sorted(files_of(data, "train").values()) == sorted(labels)
    assert option != "multilabel" or module(root, multilabel=False).classes == labels


@pytest.mark.parametrize("is_new", [False, True])
def test_a_model_keeps_its_classes_and_their_order(is_new):
    (tree("{1,2,10}/") / "5").mkdir()
    data = module()
    data.take_record(Record(classes=["1", "10", "2"], is_of_new_fit=is_new))
    with pytest.warns(UserWarning, match="no training image") if is_new else contextlib.nullcontext():
        assert data.classes == ["1", "10", "2"]


@pytest.mark.parametrize(
    ("place", "file"), [("", ".gitkeep"), ("", "Thumbs.db"), ("train/", ".gitkeep"), ("train/", "notes.txt")]
)
def test_a_folder_without_images_keeps_its_number(place, file):
    tree(place + "{ant,cat}/", *(["val/{bee,cat}/"] if place else []))
    Path("data", place, "bee").mkdir()
    Path("data", place, "bee", file).touch()
    data = module()
    with pytest.warns(UserWarning, match="no training image: bee"):
        assert data.classes == ["ant", "bee", "cat"]
    assert not place or data.source("val")[0][1] == 1


def test_other_folders_declare_no_class():
    root = tree("{ant,cat}/")
    for name in ("val", "annotations", ".git", "lost+found", "scripts"):
        (root / name).mkdir()
    (root / "scripts/get.sh").touch()
    assert module().classes == ["ant", "cat"]


@pytest.mark.parametrize(
    ("lines", "classes"),
    [
        (["ant,bee,cat", "1,0,0", "0,0,1"], ["ant", "bee", "cat"]),
        (["ant,bee,cat", "1,0,1", "0,0,1"], ["ant", "bee", "cat"]),
        (["label", "[1 0 0]", "[0 0 1]"], ["0", "1", "2"]),
    ],
)
def test_a_column_or_a_flag_without_images_keeps_its_number(lines, classes):
    with pytest.warns(UserWarning, match=f"no training image: {classes[1]}"):
        assert module(manifest(*lines)).classes == classes


@pytest.mark.parametrize("rows", [["x,,", ",,x"], ["1,0,0", "0,1,1", "0,0,1", "1,?,0", "1,n/a,0"]])
def test_a_doubtful_class_column_is_not_dropped(rows):
    with pytest.raises(DataError, match="columns={'label'"):
        module(manifest("ant,bee,cat", *rows)).source("train")


@pytest.mark.parametrize(
    ("heading", "train", "val"),
    [("is_valid", "False", "True"), ("stage", "train", "val"), ("official split 2", "a", "b")],
)
def test_a_column_that_may_hold_splits_is_asked_about(heading, train, val):
    root = manifest(f"label,{heading}", f"x,{train}", f"y,{train}", f"x,{val}")
    with pytest.raises(DataError, match=f"columns={{'split': '{heading}'}}"):
        module(root).source("train")
    assert len(module(root, columns={"split": None}).source("train")) == 3
    assert len(module(root, columns={"split": heading}, splits={"train": train, "val": val}).source("train")) == 2


@pytest.mark.parametrize(
    ("layout", "option"),
    [
        (["{cat,dog}/", "copy/cat/"], "splits"),
        (["{cat,dog,unlabeled}/", "test/{cat,dog}/"], "classes"),
        (["{train,extra}/{cat,dog}/", "val/{cat,dog}/"], "splits="),
        (["{train2014,train2017,val2017}/{cat,dog}/"], "splits="),
        (["{cat,dog}/{train,test}/", "fox/"], "classes"),
        (["pets/{cat,dog}/"], "as root"),
    ],
)
def test_a_doubtful_layout_is_asked_about(layout, option):
    tree(*layout)
    with pytest.raises(DataError, match=option):
        module().source("train")


def test_a_colorizer_does_not_train_on_what_may_be_a_split():
    tree("{beach,city,test}/")
    with pytest.raises(DataError, match="may be splits: test"):
        ColorizationDataModule("data").source("train")
    assert len(ColorizationDataModule("data", val_fraction=0, splits={"train": "."}).source("train")) == 6


def test_columns_without_a_table_is_refused():
    with pytest.raises(DataError, match="give the CSV as manifest"):
        module(tree("{cat,dog}/"), columns={"label": "breed"}).source("train")


@pytest.mark.parametrize(("last", "labels"), [("0, 1", [0, 1]), ("1, 1", [[1, 0], [1, 1]])])
def test_roboflows_tables(last, labels):
    tree("{train,valid,test}/")
    for split in ("train", "valid", "test"):
        Path("data", split, "_classes.csv").write_text(f"filename, cat, sea lion\n0.png, 1, 0\n1.png, {last}\n")
    data = module(image_size=8, num_workers=0)
    assert data.classes == ["cat", "sea lion"]
    assert [next(data.batches(split))[1].tolist() for split in ("val", "test")] == [labels] * 2


def tagged(lists, column="labels", **others):
    datasets = pytest.importorskip("datasets")
    rows = {"image": [Image.new("RGB", (4, 4))] * len(lists), column: lists, **others}
    return datasets.Dataset.from_dict(rows).cast_column(column, datasets.List(datasets.ClassLabel(names=list("abc"))))


@pytest.mark.parametrize(
    ("lists", "flags"),
    [
        ([[0, 2], []], [[1, 0, 1], [0, 0, 0]]),
        ([[0, 2], [2, 1]], [[1, 0, 1], [0, 1, 1]]),
        ([[1], [2]], [[0, 1, 0], [0, 0, 1]]),
        ([[1, 0, 1], [0, 1, 0]], [[1, 0, 1], [0, 1, 0]]),
    ],
)
def test_lists_of_class_labels_are_rows_of_flags(lists, flags):
    rows = tagged(lists)
    assert labels_of(rows, None).tolist() == flags
    for source in (
        rows,
        rows.with_format("torch"),
        Subset(rows, [0, 1]),
        DataLoader(rows, 2),
        rows.to_iterable_dataset(),
    ):
        data = AugmentedDataModule(val=source, eval_transform=[], num_workers=0)
        assert data.classes == list("abc")
        assert next(data.batches("val"))["labels"].tolist() == flags


def test_lists_that_may_be_about_something_else():
    def batch(rows, roles=None):
        return next(
            AugmentedDataModule(val=rows, eval_transform=T.Compose([], roles=roles), num_workers=0).batches("val")
        )

    assert batch(tagged([[2, 2], [1]], boxes=[[[0, 0, 2, 2]] * 2, [[0, 0, 2, 2]]]))["labels"][0] == [2, 2]
    words = tagged([[2], [1, 0]], "tags", words=[["x"], []])
    assert batch(words, roles={"tags": "label"})["tags"].tolist() == [[0, 0, 1], [1, 1, 0]]
    with pytest.raises(InputError, match="different numbers in 0..2"):
        batch(tagged([[2, 2], [-1]]))


@pytest.mark.parametrize(
    "names",
    [
        [f"{rank} of {suit}" for rank in ("ace", "king", "ten", "two") for suit in ("clubs", "hearts", "spades")],
        [f"Apple {kind} {number}" for kind in ("Golden", "Red") for number in range(4)],
    ],
)
def test_class_folders_may_share_words(names):
    assert module(tree(*(f"{each}/0.png" for each in names))).classes == names


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("label,mode", ["cat,train", "dog,test", "dog,unused"]),
        ("label,train_test", ["cat,0", "dog,1"]),
        ("cat,dog,training", ["1,0,0", "0,1,1"]),
        ("cat,dog,holdout", ["1,0,0", "0,1,1"]),
    ],
)
def test_a_column_of_splits_is_neither_ignored_nor_a_class(header, rows):
    with pytest.raises(DataError, match="may divide the rows"):
        module(manifest(header, *rows)).source("train")
    assert module(manifest(header, *rows), columns={"split": None}).classes == ["cat", "dog"]
