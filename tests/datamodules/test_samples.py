"""Samples as other libraries give them: Hugging Face's, WebDataset's, files' bytes, and large ones."""

import io
import os

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningDataModule
from omegaconf import OmegaConf
from PIL import ExifTags, Image
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset
from torchvision.datasets import ImageFolder

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, DataError, DataModuleWrapper, InputError
from lit_aug.datasets.metadata import labels_of
from tests.datamodules.kit import Numbered, quiet_trainer
from tests.datasets.folders import class_folders


def noise(height=24, width=32, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def encoded(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def as_float(picture):
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 255


def only_batch(samples, **options):
    [batch] = AugmentedDataModule(val=samples, **{"num_workers": 0} | options).batches("val")
    return batch


@pytest.fixture
def hub_set():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(pixel_values=datasets.Image(), labels=datasets.ClassLabel(names=["cat", "dog"]))
    columns = {"pixel_values": [noise(seed=seed) for seed in range(12)], "labels": [0] * 9 + [1] * 3}
    return datasets.Dataset.from_dict(columns, features)


def test_a_hugging_face_dataset_needs_no_roles_and_names_its_classes(hub_set):
    mixing = [T.RandomCrop(16), T.MixUp(num_classes=2)]
    data = AugmentedDataModule(hub_set, [hub_set, hub_set], train_transform=mixing, batch_size=4, num_workers=0)
    assert (data.classes, data.num_classes) == (["cat", "dog"], 2)
    assert next(data.batches())["labels"].shape == (4, 2)
    torch.testing.assert_close(next(data.batches("val"))["pixel_values"][1], as_float(noise(seed=1))[:, 4:20, 8:24])
    trainer = quiet_trainer(callbacks=lit_aug.MetricTracker(summary=False))
    trainer.fit(lit_aug.Classifier(num_classes=data.num_classes), data)
    assert "val/accuracy/dataloader_idx_1" in trainer.callback_metrics


@pytest.mark.parametrize("transformed", [False, True])
def test_balancing_decodes_only_what_tells_whether_a_transform_renumbers(hub_set, transformed, monkeypatch):
    chosen, opened, really_open = hub_set.select([11, 0, 1, 2]), [], Image.open
    monkeypatch.setattr(Image, "open", lambda *args: opened.append(1) or really_open(*args))
    chosen = chosen.with_transform(lambda rows: rows) if transformed else chosen
    assert labels_of(chosen, None).tolist() == [1, 0, 0, 0]
    assert len(opened) == (2 if transformed else 0)  # one picture of each class
    loader = AugmentedDataModule(chosen, sampler="balanced", num_workers=0).train_dataloader()
    assert [request if isinstance(request, int) else request[0] for request in loader.sampler].count(0) == 2


def test_pictures_that_hugging_face_has_not_decoded_are(hub_set):
    import datasets

    raw = hub_set.cast_column("pixel_values", datasets.Image(decode=False))
    torch.testing.assert_close(only_batch(raw), only_batch(hub_set))
    torch.testing.assert_close(only_batch(raw.to_iterable_dataset()), only_batch(hub_set))
    with pytest.raises(InputError, match=r"one of its splits, \['train'\]"):
        only_batch(datasets.DatasetDict(train=hub_set))


def test_an_image_folder_names_its_classes():
    folder = ImageFolder(class_folders("photos"))
    for source in (folder, Subset(folder, [0]), ConcatDataset([folder, folder]), DataLoader(folder)):
        assert AugmentedDataModule(source).classes == folder.classes
    wrapper = DataModuleWrapper(LightningDataModule.from_datasets(folder))
    wrapper.batches()
    assert (wrapper.classes, wrapper.num_classes) == (folder.classes, len(folder.classes))
    wrapper.classes = ["mine"]
    assert wrapper.classes == wrapper.datamodule.classes == ["mine"]
    assert not hasattr(AugmentedDataModule(ImageFolder("photos", target_transform=abs)), "classes")
    assert not hasattr(AugmentedDataModule(Numbered(2)), "num_classes")


def test_labels_beside_boxes_are_not_the_pictures():
    from lit_aug.core.batch import Parts

    assert Parts({"image": 0, "boxes": 0, "labels": 0}).keys("label") == []


@pytest.mark.parametrize(
    ("roles", "sample"),
    [
        ({"photo": "image", "seg": "mask"}, lambda image: {"photo": image}),
        ({"photo": "image", "seg": "mask"}, lambda image: image),
        ({1: "mask"}, lambda image: image),
        ({1: "mask", 2: "label"}, lambda image: (image,)),
    ],
)
def test_a_prediction_batch_may_lack_a_role(roles, sample):
    images, pipeline = Numbered(3).images, T.Compose([T.RandomHorizontalFlip(1)], roles=roles)
    samples = list(map(sample, images))
    data = AugmentedDataModule(val=samples, predict=samples, eval_transform=pipeline, batch_size=3)
    [flipped] = torch.utils._pytree.tree_leaves(next(data.batches("predict")))
    torch.testing.assert_close(flipped, images.flip(-1) / 255)
    assert len(quiet_trainer().predict(lit_aug.Classifier(num_classes=2), data)[0]) == 3
    with pytest.raises(InputError, match="roles names"):
        next(data.batches("val"))


@pytest.fixture
def shard():
    webdataset = pytest.importorskip("webdataset")
    with webdataset.TarWriter("shard.tar") as writer:
        for number in range(4):
            writer.write({"__key__": f"n{number}", "png": encoded(noise(20 + number, seed=number)), "cls": number})
    return webdataset.WebDataset("shard.tar", shardshuffle=False)


@pytest.mark.parametrize("form", ["dataset", "tuples", "loader"])
def test_webdatasets_bytes_are_decoded_in_the_workers(shard, form, monkeypatch):
    here, usual = os.getpid(), Image.open
    monkeypatch.setattr(Image, "open", lambda file: usual(file) if os.getpid() != here else pytest.fail("decoded here"))
    source = {"dataset": shard, "tuples": shard.to_tuple("png", "cls"), "loader": DataLoader(shard, 4, num_workers=1)}
    batch = only_batch(source[form], num_workers=1, eval_transform=T.CenterCrop((20, 32)))
    images, labels = batch if form == "tuples" else (batch["png"], batch["cls"])
    torch.testing.assert_close(images[2], as_float(noise(22, seed=2))[:, 1:21])
    assert labels.tolist() == [0, 1, 2, 3]


def test_damaged_bytes_are_named_or_skipped_and_a_collate_fn_still_gets_bytes():
    samples = [(encoded(noise()), 0), (encoded(noise())[:200], 1), (b"", 2)]
    with pytest.raises(DataError, match="val sample 1: an image of 200 bytes cannot be read"):
        only_batch(samples)
    with pytest.warns(UserWarning, match="Skipped"):
        assert only_batch(samples, on_error="skip")[1].tolist() == [0]
    assert only_batch(samples, collate_fn=lambda rows: [len(data) for data, _ in rows])[1:] == [200, 0]


FORMS = {
    "pil": lambda picture: picture,
    "bytes": encoded,
    "array": np.array,
    "tensor": lambda picture: torch.from_numpy(np.array(picture)).permute(2, 0, 1),
    "float": as_float,
}


@pytest.mark.parametrize("form", FORMS)
def test_load_size_shrinks_a_picture_and_its_targets(form):
    picture, mask = noise(24, 36), noise(24, 36, 1).convert("L")
    sample = {"image": FORMS[form](picture), "mask": encoded(mask) if form == "bytes" else np.array(mask)}
    sample |= {"boxes": [[3, 6, 30, 12]], "keypoints": torch.tensor([[9, 3, 2]]), "label": 7}
    batch = only_batch([sample], load_size=8)
    torch.testing.assert_close(batch["image"][0], as_float(picture.resize((12, 8), 2)), atol=1.01 / 255, rtol=0)
    assert batch["mask"][0].tolist() == np.array(mask.resize((12, 8), 0)).tolist()
    assert (batch["boxes"].tolist(), batch["keypoints"].tolist()) == ([[[1, 2, 10, 4]]], [[[3, 1, 2]]])
    assert batch["label"].tolist() == [7]


def test_boxes_follow_a_turned_photograph():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    batch = only_batch([{"image": encoded(noise(30, 61), "JPEG", exif=exif), "boxes": [[0, 0, 30, 61]]}], load_size=10)
    assert (batch["image"].shape[2:], batch["boxes"].tolist()) == ((20, 10), [[[0, 0, 10, 20]]])


class Streamed(IterableDataset):
    def __iter__(self):
        return ((noise(), number) for number in range(2))


def stack_arrays(rows):
    return torch.stack([torch.from_numpy(np.array(picture)).permute(2, 0, 1) for picture, _ in rows]), None


def test_load_size_works_for_every_kind_of_source():
    rows = list(Streamed())
    arrays = [(np.array(picture), number) for picture, number in rows]
    sources = (
        rows,
        Streamed(),
        DataLoader(rows, 2),
        DataLoader(Streamed(), 2),
        DataLoader(arrays, 2, collate_fn=stack_arrays),
    )
    for source in sources:
        assert only_batch(source, load_size=6)[0].shape == (2, 3, 6, 8)
    assert only_batch(rows, load_size=6, on_device=True)[0].shape == (2, 3, 6, 8)
    wrapper = DataModuleWrapper(
        LightningDataModule.from_datasets(Subset(rows, [0])), train_transform=T.Resize(3), load_size="auto"
    )
    assert next(wrapper.raw_batches("train", 0)).raw[0].shape == (1, 3, 6, 8)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([(noise(), noise().convert("L"))], "no spatial role"),
        ([{"image": noise(), "depth": torch.rand(24, 32)}], "no spatial role"),
        ([{"image": noise(), "bboxes": np.ones((1, 4))}], "no spatial role"),
        ([{"image": noise(), "mask": np.ones((5, 5))}], "must have its image's size"),
        ([torch.rand(1, 9, 9, 9)], "is a volume"),
        (DataLoader([torch.rand(2, 3, 9, 9)], None), "gives whole batches"),
    ],
)
def test_load_size_refuses_what_it_would_put_out_of_line(source, message):
    with pytest.raises(InputError, match=message):
        only_batch(source, load_size=6)


def test_hydras_lists_and_dicts_do_what_pythons_do():
    def hydra(value):
        return OmegaConf.create(value, flags={"allow_objects": True})

    def build(wrap):
        steps = [T.RandomCrop(5), T.RandomHorizontalFlip()]
        pipelines = {"a": steps, "b": lit_aug.Schedule(wrap({0: steps, 1: None}))}
        sources = wrap({"a": Numbered(4), "b": Numbered(4)}), wrap([Numbered(2), Numbered(3)])
        return AugmentedDataModule(*sources, train_transform=wrap(pipelines), eval_transform=wrap(steps), seed=0)

    plain, configured = build(lambda value: value), build(hydra)
    for split in ("train", "val"):
        torch.testing.assert_close(list(configured.batches(split)), list(plain.batches(split)))
    assert configured.state_dict() == plain.state_dict()

    root = class_folders("photos")
    names = ImageFolder(root).classes[::-1]
    folder = lit_aug.ClassificationDataModule(root, classes=hydra(names), inputs=hydra([str(root)]), image_size=8)
    accuracy = lit_aug.metrics.PSNR()
    tracker = lit_aug.MetricTracker(metrics=hydra([accuracy]), stages=hydra(["val"]), classes=hydra(names))
    assert (tracker.metrics, tracker.stages, tracker.classes) == ({"psnr": accuracy}, ("val",), names)
    network = hydra({"class_path": "lit_aug.nn.SmallResNet", "init_args": {"num_classes": len(names)}})
    trainer = quiet_trainer(callbacks=lit_aug.BatchPreview(mean=hydra([0.5] * 3), std=hydra([0.2] * 3)))
    trainer.fit(lit_aug.Classifier(network), folder)
    trainer.save_checkpoint("hydra.ckpt")
    assert torch.load("hydra.ckpt", weights_only=True)["lit_aug"]["data"]["classes"] == names


def test_a_transform_that_numbers_the_classes_anew_is_noticed():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=list("abcd")))
    stored = datasets.Dataset.from_dict({"image": [Image.new("L", (4, 4))] * 8, "label": [0, 1, 2, 3] * 2}, features)
    renamed = stored.with_transform(lambda rows: {"pixel_values": rows["image"], "labels": rows["label"]})
    assert AugmentedDataModule(renamed).classes == list("abcd")
    binary = stored.with_transform(lambda rows: rows | {"label": [int(each == 3) for each in rows["label"]]})
    module = AugmentedDataModule(binary, sampler="balanced", num_workers=0)
    assert next(module.batches())["label"].sum() == 4
    assert not hasattr(module, "classes")


def test_load_size_refuses_what_only_a_collate_fn_would_understand():
    image = torch.zeros(3, 64, 64, dtype=torch.uint8)
    for sample, message in [((image, torch.ones(1, 4)), "could be boxes"), ((b"\x89PNG", 0), "decoded pictures")]:
        with pytest.raises(InputError, match=message):
            next(AugmentedDataModule([sample], load_size=32, collate_fn=list, num_workers=0).batches())
