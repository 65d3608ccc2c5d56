"""Folders as Kaggle and others publish them."""

import os
import shutil
from pathlib import Path

import pytest

from lit_aug import ClassificationDataModule, ColorizationDataModule, DataError, InputError
from tests.datasets.folders import files_of, tree

pytestmark = pytest.mark.filterwarnings("error")


def module(**options):
    return ClassificationDataModule("data", **{"val_fraction": 0} | options)


def expected(pattern, classes=("cat", "dog")):
    """`pattern` has a * for the class."""
    return {f"{pattern.replace('*', name)}/{number}.png": name for name in classes for number in "01"}


@pytest.mark.parametrize("wrapper", ["", "archive/", "archive/v2/train_test_split/"])
@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("training_set/*", "test_set/*", "test"),
        ("training_set/training_set/*", "test_set/test_set/*", "test"),
        ("seg_train/seg_train/*", "seg_test/seg_test/*", "test"),
        ("train_images/*", "val_images/*", "val"),
        ("train2017/*", "val2017/*", "val"),
        ("TrainData/*", "ValidationData/*", "val"),
        ("trainset/*", "testset/*", "test"),
        ("1. Train/*", "2. Test/*", "test"),
        ("trainval/*", "test/*", "test"),
        ("train/*", "dev/*", "val"),
        ("train/*", "test_set/*", "test"),
        ("ILSVRC2012_img_train/*", "ILSVRC2012_img_val/*", "val"),
        ("Final_Training/Images/*", "Final_Test/Images/*", "test"),
        ("pets_train/*", "my test/*", "test"),
        ("train/*/images", "val/*/images", "val"),
        ("train/train/*", "train/val/*", "val"),
        ("*/train", "*/test", "test"),
        ("*/images/training_set", "*/images/val_set", "val"),
        ("*/*_train", "*/*_test", "test"),
    ],
)
def test_splits_are_found_under_any_name_and_at_any_depth(wrapper, train, other, split):
    tree(*expected(wrapper + train), *expected(wrapper + other))
    data = module()
    assert data.classes == ["cat", "dog"]
    assert files_of(data, "train") == expected(wrapper + train)
    assert files_of(data, split) == expected(wrapper + other)
    colour = ColorizationDataModule("data", val_fraction=0)
    assert len(colour.source("train")) == len(colour.source(split)) == 4


@pytest.mark.parametrize(
    "classes",
    [
        ("car", "train"),
        ("boat", "bullet_train", "car", "test_tube", "train"),
        ("beaker", "test_tube"),
        ("bullet_train", "freight_train"),
        ("invalid", "valid"),
        ("contest", "protest", "trainer", "trains"),
        ("images", "photos", "sketches"),
    ],
)
@pytest.mark.parametrize("place", ["*", "*/images", "train/*"])
def test_classes_that_only_look_like_splits_stay(classes, place):
    tree(*expected(place, classes))
    assert files_of(module(), "train") == expected(place, classes)


@pytest.mark.parametrize("place", ["{train,test}/*", "*/{train,test}"])
def test_the_vehicle_is_a_class_among_splits(place):
    for name in ("car", "train"):
        tree(place.replace("*", name) + "/")
    assert files_of(module(), "test") == expected(place.replace("{train,test}", "test"), ("car", "train"))


@pytest.mark.parametrize(
    ("layout", "classes"),
    [
        ("{cat,dog,test}/", ["cat", "dog", "test"]),
        ("{cat,dog,holdout}/", ["cat", "dog", "holdout"]),
        ("{meta,train}/", ["meta", "train"]),
        ("{bullet_train,test_tube}/", ["bullet_train", "test_tube"]),
        ("{entrenamiento,prueba}/{gato,perro}/", ["entrenamiento", "prueba"]),
    ],
)
def test_a_doubtful_class_is_refused_with_ways_out(layout, classes):
    tree(layout)
    with pytest.raises(DataError, match=f"may be splits: .*{classes[-1]}.*splits="):
        module().source("train")
    assert module(splits={"train": "."}).classes == classes
    assert set(files_of(module(classes=classes), "train").values()) == set(classes)


def test_classes_that_are_taken_for_splits_have_a_way_out():
    tree("{car,train}/{new,old}/")
    with pytest.raises(DataError, match=r"outside the split folders.*splits=\{'train': '.'\}"):
        module().source("train")
    assert module(splits={"train": "."}).classes == ["car", "train"]


def test_given_splits_are_taken_as_they_are():
    tree("{a,b,c,unused}/{cat,dog}/")
    data = module(splits={"train": ["a", "b/"], "val": "c", "test": "gone"})
    assert files_of(data, "train") == expected("a/*") | expected("b/*")
    assert files_of(data, "val") == expected("c/*")
    with pytest.raises(DataError, match="splits names 'gone'"):
        data.source("test")


@pytest.mark.parametrize("splits", ["train", {}, {"training": "a"}, {"train": []}, {"train": "a", "val": "a"}])
def test_unusable_splits_are_refused(splits):
    with pytest.raises(InputError, match="splits"):
        module(splits=splits)


@pytest.mark.parametrize("test", ["test_set/{cat,dog}/", "test/{cat,dog}/", "test_images/"])
def test_classes_may_lie_beside_the_test_folder(test):
    tree("{cat,dog}/", test)
    assert files_of(module(), "train") == expected("*")


def test_what_holds_no_samples_is_left_out_aloud():
    tree("set/{Train,Test}/{cat,dog}/", "set/Meta/", "train_masks/", "cover.png")
    with pytest.warns(UserWarning, match="5 images are outside the split folders"):
        assert files_of(module(), "train") == expected("set/Train/*")


def test_folders_of_a_split_and_a_class_each():
    tree("{train,test}_{cat,dog}/")
    with pytest.raises(DataError, match="may all be test data.*list cat, dog in classes"):
        module().source("test")
    assert files_of(module(classes=["cat", "dog"]), "test") == expected("test_*")


def test_several_data_sets_are_not_classes():
    tree("{small,large}/{train,test}/{cat,dog}/")
    with pytest.raises(DataError, match="several data sets.*large, small"):
        module().source("train")
    assert len(module(classes=["small", "large"]).source("test")) == 8


@pytest.mark.parametrize("test", ["test/", "test/test/", "test/images/", "seg_test/seg_test/", "test1/"])
def test_an_unlabelled_test_split_stops_only_testing(test):
    train = "seg_train/seg_train/*" if "seg" in test else "train/*"
    tree(*expected(train), test, "seg_pred/seg_pred/" if "seg" in test else "unlabeled/")
    Path("data/sample_submission.csv").write_text("id,label\n0,cat\n1,cat\n")
    Path("data/test.csv").write_text("id\n0\n1\n")
    data = module()
    assert files_of(data, "train") == expected(train)
    assert len(data.source("predict")) == 8
    with pytest.raises(DataError, match="test images .* have no labels"):
        data.source("test")


@pytest.mark.parametrize(("broken", "sound"), [("train", "test"), ("test", "train"), ("test/cat", "train")])
def test_a_folder_that_cannot_be_listed_stops_only_its_split(broken, sound, monkeypatch):
    root, scandir = tree("{train,test}/{cat,dog}/"), os.scandir

    def refusing(path):  # the tests may run as root, whom no permission stops
        if path == str(root / broken):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    data = module(classes=["cat", "dog"])
    assert files_of(data, sound) == expected(f"{sound}/*")
    with pytest.raises(DataError, match="cannot be listed"):
        data.source(broken.partition("/")[0])


def test_tiny_imagenet():
    tree("tiny/train/{n01,n02}/images/", "tiny/val/images/val_{0,1}.JPEG", "tiny/test/images/test_0.JPEG")
    Path("data/tiny/train/n01/n01_boxes.txt").write_text("0.png\t0\t10\t63\t58\n")
    Path("data/tiny/wnids.txt").write_text("n02\nn01\n")
    annotations = Path("data/tiny/val/val_annotations.txt")
    annotations.write_text("val_0.JPEG\tn02\t0\t32\t44\t62\nval_1.JPEG\tn01\t52\t55\t57\t59\n")
    assert files_of(module(), "val") == {"tiny/val/images/val_0.JPEG": "n02", "tiny/val/images/val_1.JPEG": "n01"}

    annotations.write_text("val_0.JPEG 65\nval_1.JPEG 970\n")
    with pytest.raises(DataError, match="does not fit the folders.*leave val out of splits"):
        module(val_fraction=0.5).source("val")
    assert module(splits={"train": "tiny/train"}).source("val") is None


def test_a_table_labels_the_flat_test_folder_of_gtsrb():
    tree("Train/{00002,00010}/", "Test/")
    Path("data/Test.csv").write_text("Width,Height,ClassId,Path\n9,9,10,Test/0.png\n9,9,2,Test/1.png\n")
    assert files_of(module(), "test") == {"Test/0.png": "00010", "Test/1.png": "00002"}


@pytest.mark.parametrize(
    ("folder", "table"),
    [
        ("train_images", "train.csv"),
        ("train", "labels.csv"),
        ("train/train", "trainLabels.csv"),
        ("train", "train/metadata.csv"),
    ],
)
def test_a_table_labels_a_flat_training_folder(folder, table):
    tree(f"{folder}/", "test_images/")
    Path("data", table).write_text("id_code,diagnosis\n0,10\n1,2\n")
    data = module()
    assert data.classes == ["2", "10"]
    assert files_of(data, "train") == {f"{folder}/0.png": "10", f"{folder}/1.png": "2"}
    with pytest.raises(DataError, match="have no labels"):  # although its ids are those of training
        data.source("test")


def test_one_folder_of_images_and_a_table_for_each_split():
    tree("images/{a,b,c,d,e}.png")
    Path("data/train.csv").write_text("picture_code,has_cactus\na,no\nb,yes\n")
    Path("data/val.csv").write_text("picture_code,has_cactus\nc,yes\n")
    Path("data/test.csv").write_text("picture_code,has_cactus\nd,no\na,no\n")
    with pytest.raises(DataError, match="train.csv must have a header row .*columns="):
        module().source("train")
    data = module(columns={"path": "picture_code", "label": "has_cactus"})
    with pytest.warns(UserWarning, match="1 images are without a class .* images/e.png"):
        assert files_of(data, "train") == {"images/a.png": "no", "images/b.png": "yes"}
    assert files_of(data, "val") == {"images/c.png": "yes"}
    with pytest.raises(DataError, match="images/a.png is in both"):
        data.source("test")


def test_two_tables_that_could_hold_the_labels_are_an_error():
    tree("train/")
    for name in ("train_clean.csv", "train_noisy.csv"):
        Path("data", name).write_text("id,label\n0,a\n1,b\n")
    with pytest.raises(DataError, match="train_clean.csv or .*train_noisy.csv; give one as manifest"):
        module().source("train")


def test_a_colorizer_is_tested_without_a_look_at_its_training_files():
    tree("{train2017,val2017,test2017}/")
    Path("data/train2017/0.png").write_text("damaged")
    data = ColorizationDataModule("data")
    assert len(data.source("val")) == len(data.source("test")) == 2
    with pytest.raises(DataError, match="0.png"):
        data.source("train")
    shutil.rmtree("data/train2017")
    assert len(ColorizationDataModule("data").source("test")) == 2


def test_the_held_out_files_stay_those_of_the_first_release():
    tree("train/{cat,dog}/{0,1,2,3,4,5,6,7}.png", "test/{cat,dog}/")
    assert sorted(files_of(module(val_fraction=0.25), "val")) == [
        "train/cat/0.png",
        "train/cat/5.png",
        "train/dog/5.png",
        "train/dog/7.png",
    ]


def test_a_copy_of_the_data_set_beside_its_classes_is_noticed():
    tree("{sick,well}/{0,1}.png", "cell_pictures/{sick,well}/{0,1}.png")
    with pytest.raises(DataError, match="cell_pictures.* holds the other classes again"):
        files_of(module(), "train")
