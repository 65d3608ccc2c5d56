import shutil
from pathlib import Path

import pytest

from lit_aug import ClassificationDataModule, ColorizationDataModule, DataError, InputError
from tests.cli.runs import TINY, lit_aug, refusal
from tests.datamodules.kit import Keeper, quiet_trainer
from tests.datasets.folders import class_folders, save_photo, tree

GROUPS = {"columns": {"group": "patient"}}
MODULES = [ClassificationDataModule, ColorizationDataModule]


def scans(patients, numbers=range(3), split="train"):
    return [
        (f"p{patient}_{number}.png", "ab"[patient % 2], f"p{patient}", split)
        for patient in patients
        for number in numbers
    ]


def manifest(rows, path="data/m.csv"):
    for name, *_ in rows:
        if not (file := Path(path).with_name(name)).exists():
            save_photo(file, seed=list(name.encode()))
    Path(path).write_text("\n".join(map(",".join, [("path", "label", "patient", "split"), *rows])))
    return path


def files(data, split):
    source = data.source(split)
    return {source.name(index) for index in range(len(source))}


def patients(names):
    return {int(name[1:].partition("_")[0]) for name in names}


class Seen(Keeper):
    """Keeps the names of the files that it gets."""

    def keep(self, stage, batch):
        data = self.trainer.datamodule
        self.seen[stage] += [data.source(stage).name(index) for index in data.tickets.index]
        return self.weight


def module(root="data/m.csv", **options):
    return ClassificationDataModule(root, image_size=8, num_workers=0, backend="torch", **options)


def trained(**options):
    (trainer := quiet_trainer()).fit(model := Seen(), module(**options))
    trainer.save_checkpoint("run.ckpt")
    return model


def evaluated(stage, data):
    getattr(quiet_trainer(), stage)(model := Seen(), data, ckpt_path="run.ckpt", verbose=False)
    return {*model.seen["val"], *model.seen["test"]}


@pytest.mark.parametrize("kind", MODULES)
def test_a_group_stays_on_one_side_however_it_is_spelt(kind):
    rows = [
        (name, label, group.upper() if "_1" in name else group, split) for name, label, group, split in scans(range(10))
    ]
    data = kind(manifest(rows), val_fraction=0.2, **GROUPS)
    assert len(files(data, "val")) == 6
    assert patients(files(data, "val")).isdisjoint(patients(files(data, "train")))


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("has_groups", [False, True])
def test_folds_partition_the_training_files_whatever_the_seed_and_the_order(kind, has_groups):
    rows, options = scans(range(9)), GROUPS if has_groups else {}
    everything, folds = {name for name, *_ in rows}, []
    for fold in range(3):
        data = kind(manifest(rows + scans([20], split="test")), folds=3, fold=fold, seed=fold, **options)
        folds.append(files(data, "val"))
        assert files(data, "train") == everything - folds[-1]
        assert files(kind(manifest(rows[::-1], "moved/m.csv"), folds=3, fold=fold, **options), "val") == folds[-1]
    assert sorted(name for fold in folds for name in fold) == sorted(everything)
    assert (sum(len(patients(fold)) for fold in folds) == 9) == has_groups


def test_folds_of_class_folders_and_an_assigned_fold():
    data = module(class_folders("photos"), folds=4, fold=0)
    first = files(data, "val")
    data.fold = 1
    assert sorted(name.partition("/")[0] for name in first) == ["blue", "blue", "green", "green", "red", "red"]
    assert first.isdisjoint(files(data, "val"))


def test_a_table_beside_the_images_has_groups_too():
    manifest(scans(range(10)), "data/labels.csv")
    data = module("data", val_fraction=0.2, **GROUPS)
    assert (len(files(data, "val")), len(patients(files(data, "val")))) == (6, 2)


@pytest.mark.parametrize("options", [{"val_fraction": 0.25}, {"folds": 4, "fold": 1}])
def test_new_files_follow_their_group_in_evaluation_and_after_a_resume(options):
    manifest(scans(range(8)))
    model = trained(**GROUPS, **options)
    held = patients(model.seen["val"])
    manifest(scans(range(12), range(5)))
    expected = {name for name, *_ in scans(held, range(5))}
    assert evaluated("validate", module()) == expected
    shutil.copytree("data", "moved")
    assert evaluated("validate", module("moved/m.csv")) == expected
    with pytest.warns(UserWarning, match="data has changed"):
        quiet_trainer(max_epochs=2).fit(resumed := Seen(), module(), ckpt_path="run.ckpt")
    assert set(resumed.seen["val"]) == expected
    assert patients(resumed.seen["train"]) == set(range(12)) - held


def test_a_trained_group_is_not_scored_when_its_files_are_gone():
    manifest(scans(range(8)))
    known = min(patients(trained(**GROUPS).seen["train"]))
    rest = scans(set(range(8)) - {known})
    for stage, split in (("test", "test"), ("validate", "val")):
        manifest(rest + scans([known], [7], split) + scans([30], [0], split))
        with pytest.warns(UserWarning, match="has trained on their groups"):
            assert evaluated(stage, module()) == {"p30_0.png"}
    manifest(rest + scans([known], [7], "test"))
    with pytest.raises(DataError, match="or on their groups"):
        evaluated("test", module())
    manifest(scans([known], [7, 8]) + scans([30, 31, 32, 33]))
    assert known not in patients(evaluated("validate", module(val_fraction=0.5)))

    other = manifest(scans([known, 30], [9], "test"), "other/m.csv")
    with pytest.raises(DataError, match=r"groups that the model has trained on.*'group': None"):
        evaluated("test", module(other))
    assert len(evaluated("test", module(other, columns={"group": None}))) == 2


def test_groups_that_are_named_after_training_count_too():
    manifest(scans(range(8)) + scans(range(8, 20), [0]))
    model = trained(val_fraction=0.3)
    honest = {name for name in model.seen["val"] if patients([name]).isdisjoint(patients(model.seen["train"]))}
    with pytest.warns(UserWarning, match="has trained on their groups"):
        assert evaluated("validate", module(**GROUPS)) == honest


def test_a_model_is_never_validated_on_another_fold():
    manifest(scans(range(8)))
    model = trained(folds=4, fold=0, **GROUPS)
    for options in ({"fold": 1}, {"folds": 2, "fold": 0}):
        with pytest.raises(DataError, match="Train a new model for each fold"):
            evaluated("validate", module(**options))
    with pytest.raises(DataError, match="Train a new model for each fold"):
        quiet_trainer().fit(model, module(folds=4, fold=1, **GROUPS))
    with pytest.raises(DataError, match="cannot be held out"):
        evaluated("validate", module(val_fraction=0.5))
    assert evaluated("validate", module(folds=4, fold=0)) == set(model.seen["val"])
    loaded = ClassificationDataModule.load_from_checkpoint("run.ckpt")
    assert (loaded.folds, loaded.fold, files(loaded, "val")) == (4, 0, set(model.seen["val"]))


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_group_across_the_users_splits_is_refused(split):
    data = module(manifest(scans(range(4)) + scans([2], [9], split)), classes=["a", "b"], **GROUPS)
    for read in ("train", split):
        with pytest.raises(DataError, match=rf"group 'p2' .* both train \(p2_2.png\) and {split} \(p2_9.png\)"):
            data.source(read)
    assert len(data.source("predict")) == 13


def test_test_rows_without_a_group_stop_only_testing():
    data = module(manifest([*scans(range(4)), ("x.png", "a", "", "test")]), **GROUPS)
    assert (len(data.source("train")), len(data.source("predict"))) == (6, 13)
    with pytest.raises(DataError, match="line 14: group is missing"):
        data.source("test")


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        ([], {"folds": 3, "fold": 3}, InputError, "with 3 folds, fold must be .*2, got 3"),
        ([], {"folds": 3, "fold": -1}, InputError, "fold must be at least 0"),
        ([], {"folds": 1, "fold": 0}, InputError, "folds must be at least 2"),
        ([], {"folds": 3}, InputError, "needs fold, from 0 to 2"),
        ([], {"fold": 0}, InputError, "add folds"),
        ([], {"folds": 3, "fold": 0, "val_fraction": 0.1}, InputError, "val_fraction=0.1 cannot hold too"),
        ([], {"folds": 5, "fold": 0}, DataError, "only 4 separate groups"),
        ([], {"columns": {"group": "scene"}}, DataError, "the columns path, label, 'scene'"),
        (scans([9], split="val"), {"folds": 2, "fold": 0}, DataError, "val split of its own"),
        ([("x.png", "a", "", "train")], {}, DataError, "line 14: group is missing"),
        ([("x.png", "a", "NaN", "train")], {}, DataError, "line 14: group is NaN"),
        ([("p0_0.png", "a", "p1", "train")], {}, DataError, "has the group 'p1', but 'p0' in line 2"),
    ],
)
def test_bad_input_is_named(rows, options, error, message):
    with pytest.raises(error, match=message):
        module(manifest(scans(range(4)) + rows), **GROUPS | options).source("train")


def test_what_cannot_be_divided_is_refused():
    with pytest.raises(DataError, match="no group .* can be held out"):
        module(manifest(scans(range(2))), **GROUPS).source("train")
    with pytest.raises(InputError, match="demo data"):
        ClassificationDataModule(folds=2, fold=0).source("train")
    root = tree("{train,val,test}/{a,b}/", root="photos")
    joined = module(root, folds=2, fold=0, splits={"train": ["train", "val"], "test": "test"})
    assert (len(files(joined, "train")), len(files(joined, "val"))) == (4, 4)


def test_on_the_command_line(capsys):
    options = "--data.root", manifest(scans(range(8))), "--data.columns={group: patient}", "--data.folds=4"
    lit_aug("fit", "--config=classification", *TINY, *options, "--data.fold=2", "--trainer.max_epochs=1")
    lit_aug("fit", "--ckpt_path=last", "--trainer.max_epochs=2")
    lit_aug("validate", "--ckpt_path=last")
    (last,) = Path("lightning_logs/version_1").rglob("last.ckpt")
    expected = files(module(folds=4, fold=2, **GROUPS), "val")
    assert files(ClassificationDataModule.load_from_checkpoint(last), "val") == expected
    assert "new model for each fold" in refusal(capsys, "validate", "--ckpt_path=last", "--data.fold=1")


def test_a_row_for_each_of_several_labels():
    rows = scans(range(8)) + [(name, "c", group, split) for name, _, group, split in scans(range(4), [0])]
    data = module(manifest(rows), multilabel=True, folds=4, fold=3, **GROUPS)
    assert len(patients(files(data, "val"))) == 2
    assert data.source("val").labels.sum(0).tolist() == [3, 3, 1]
