"""Manifests as competitions publish them."""

from pathlib import Path

import pytest

from lit_aug import ClassificationDataModule, ColorizationDataModule, DataError, InputError
from tests.datasets.folders import files_of, tree

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*ignoring")
BOTH = {"a.png": "x", "b.png": "y"}


def module(content, **options):
    Path("data/list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return ClassificationDataModule("data/list.csv", val_fraction=0, **options)


@pytest.mark.parametrize(
    "header", ["ImageId,Class", "id_code,diagnosis", "id,breed", "image_id,dx", "img_name,ClassId", "Name,Species"]
)
def test_usual_headings(header):
    tree("{a,b}.png")
    assert files_of(module(f"{header}\na,x\nb,y\n"), "train") == BOTH


@pytest.mark.parametrize(
    "content",
    [
        "id,filename,class_id,label\nb,a.png,1,x\na,b.png,0,y\n",
        "id,image_id,species,dataset\nb,a,x,vienna\na,b,y,test\n",
        "Name,Class\npath,label\na,x\nb,y\n",
    ],
)
def test_a_plain_heading_wins_over_a_vague_one(content):
    tree("{a,b}.png")
    assert files_of(module(content), "train") == BOTH


def test_a_column_of_splits_under_another_heading():
    tree("{a,b,c}.png")
    content = "class id,filepaths,labels,data set\n0,a,x,Training\n1,b,y,train\n0,c,x,PublicTest\n"
    assert files_of(module(content), "test") == {"c.png": "x"}
    assert len(module(content, columns={"split": None}).source("train")) == 3


def test_columns_and_split_values_by_option():
    tree("{a,b,c,d}.png")
    content = "label,Scan Nr,Befund,fold\nno,a,x,0\nno,b,y,1.0\nno,c,x,2\nno,d,x,3\n"
    columns = {"path": "scan nr", "label": "Befund", "split": "fold"}
    with pytest.raises(DataError, match="line 2: split must be one of .*splits="):
        module(content, columns=columns).source("train")
    data = module(content, columns=columns, splits={"train": [0, 1], "val": 2})
    with pytest.warns(UserWarning, match="1 rows have a split that splits does not name"):
        assert files_of(data, "train") == BOTH
    assert files_of(data, "val") == {"c.png": "x"}
    assert (
        len(ColorizationDataModule("data/list.csv", columns={"path": "Scan Nr"}, val_fraction=0).source("train")) == 4
    )
    with pytest.raises(DataError, match="columns 'Scan', label, but starts with 'label,Scan Nr"):
        module(content, columns={"path": "Scan"}).source("train")


@pytest.mark.parametrize("columns", ["id", {"image": "id"}, {"path": 0}, {"path": None}, {"path": "a", "label": "a"}])
def test_unusable_columns_are_refused(columns):
    with pytest.raises(InputError, match="columns"):
        ClassificationDataModule(columns=columns)


def test_ids_find_their_files_whatever_the_extension_and_the_folder():
    tree("part_1/1.2.840.JPG", "part_2/deep/b.png")
    Path("data/part_2/deep/b.xml").write_text("<boxes/>")
    found = {"part_1/1.2.840.JPG": "x", "part_2/deep/b.png": "y"}
    assert files_of(module("id,label\n1.2.840,x\ndeep/b,y\n"), "train") == found


def test_each_split_finds_its_ids_in_its_own_folder():
    tree("train_images/{0,1,2}.png", "test_images/{0,1,2,3}.png")
    data = module("id,label,split\n0,x,train\n1,y,train\n2,x,val\n0,y,test\n")
    assert files_of(data, "train") == {"train_images/0.png": "x", "train_images/1.png": "y"}
    assert files_of(data, "val") == {"train_images/2.png": "x"}
    assert files_of(data, "test") == {"test_images/0.png": "y"}
    with pytest.raises(DataError, match="line 3: the file '3' does not exist"):
        module("id,label\n0,x\n3,y\n").source("train")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["{a,b}.png", "a.jpg"], "line 2: 'a' could be a.jpg or a.png"),
        (["{scans,masks}/{a,b}.png"], "could be masks/a.png or scans/a.png; give their folder as root"),
        (["a.png", "masks/b.png"], "line 3: the file 'b' does not exist"),
    ],
)
def test_an_id_is_never_given_a_doubtful_file(files, message):
    tree(*files)
    with pytest.raises(DataError, match=message):
        module("id,label\na,x\nb,y\n").source("train")


@pytest.mark.parametrize("bad", ["gone,x", ",x", "c,X", "c,#N/A", "c,z", "c,x,{}\nc,y"])
@pytest.mark.parametrize(("broken", "sound"), [("test", "train"), ("train", "test"), ("val", "test")])
def test_a_bad_row_stops_only_its_split(bad, broken, sound):
    tree("{a,b,c}.png")
    content = f"id,label,split\n{bad.format(broken)},{broken}\na,x,{sound}\nb,y,{sound}\n"
    data = module(content, classes=None if sound == "train" else ["x", "y"])
    assert files_of(data, sound) == BOTH
    with pytest.raises(DataError):
        data.source(broken)


def test_test_ids_without_their_folder_do_not_get_the_training_files():
    tree("train/")
    data = module("id,label,split\n0,x,train\n1,y,train\n0,x,test\n")
    assert len(data.source("train")) == 2
    with pytest.raises(DataError, match="line 4: the file '0' does not exist"):
        data.source("test")


@pytest.mark.parametrize("values", [["0.5", "1.25", "2"], ['"0,5"', "1e-3"], [str(7 * each) for each in range(30)]])
def test_a_continuous_target_is_asked_about(values):
    tree(*(f"{number}.png" for number in range(len(values))))
    content = "id,target\n" + "".join(f"{number},{value}\n" for number, value in enumerate(values))
    with pytest.raises(DataError, match="continuous target.*list them in classes"):
        module(content).source("train")
    classes = [value.strip('"') for value in values]
    assert len(module(content, classes=classes).source("train")) == len(values)


def test_numbered_classes_are_no_continuous_target():
    tree(*(f"{number}.png" for number in range(90)))
    assert module("id,label\n" + "".join(f"{each},{each % 30}.0\n" for each in range(90))).num_classes == 30


@pytest.mark.parametrize(("encoding", "labels"), [("cp1251", ["кошка", "собака"]), ("cp1252", ["café", "thé"])])
def test_a_code_page_is_asked_for(encoding, labels):
    tree("{a,b}.png")
    content = "path,label\na,{}\nb,{}\n".format(*labels).encode(encoding)
    with pytest.raises(DataError, match="encoding="):
        module(content).source("train")
    assert module(content, encoding=encoding).classes == labels


def test_a_missing_value_is_no_class():
    tree("{a,b}.png")
    with pytest.raises(DataError, match="line 3: label is NaN"):
        files_of(module("path,label\na.png,x\nb.png,NaN\n"), "train")
