import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from skimage import color
from torch.utils.data import DataLoader, TensorDataset, default_collate

import lit_aug.transforms as T
from lit_aug import (
    AugmentedDataModule,
    BatchPreview,
    ClassificationDataModule,
    DataError,
    DataModuleWrapper,
    InputError,
)
from lit_aug.callbacks import write_preview
from lit_aug.callbacks.previews.comparison import Comparison, View
from lit_aug.callbacks.previews.offline import Request
from lit_aug.datamodules.envelope import envelopes_in
from tests.callbacks.helpers import Plain, events, loader, small_images, small_network, trainer
from tests.datamodules.kit import Flow, Keeper, quiet_trainer
from tests.datasets.folders import class_folders

NORMALIZE = T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)


def tile(path, row, column, rows, columns, side):
    """One picture of a sheet, at its own size."""
    zoom = -(-128 // side)
    page, step = np.array(Image.open(path)), side * zoom + 4
    top, left = len(page) - (rows - row) * step, page.shape[1] - (columns - column) * step
    return torch.from_numpy(page[top : top + step - 4 : zoom, left : left + step - 4 : zoom]).permute(2, 0, 1)


def rows_of(samples, transform=None):
    datamodule = AugmentedDataModule(val=samples, eval_transform=transform, num_workers=0)
    [envelope] = envelopes_in(next(iter(datamodule.val_dataloader())))
    rows = Comparison.of(datamodule.finish(envelope, 0), envelope, datamodule, 8).rows(None)
    return {title: [np.array(picture) for picture in pictures] for title, pictures in rows.items()}


def messages(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run()
    return [str(each.message) for each in caught if "BatchPreview" in str(each.message)]


class Theirs(LightningDataModule):
    def setup(self, stage):
        images, self.labels = small_images()
        self.images = NORMALIZE(images)

    def train_dataloader(self):
        return loader(self.images, self.labels)


@pytest.mark.parametrize("combine", [list, lambda loaders: dict(enumerate(loaders))])
def test_of_combined_training_loaders_the_first_is_shown(combine):
    class First(Plain):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch[0], batch_idx)

    images, labels = small_images()
    loaders = combine([loader(images, labels), loader(255 - images, labels)])
    datamodule = AugmentedDataModule(loaders, train_transform=T.RandomVerticalFlip(1))
    trainer(BatchPreview(samples=2, dirpath="."), limit_val_batches=0).fit(First(small_network()), datamodule)
    before, after = (tile("train_epoch_000.png", row, 1, 2, 2, 12) for row in (0, 1))
    assert torch.equal(before, images[1])
    assert torch.equal(after, images[1].flip(1))


def test_a_step_that_the_collate_fn_skips_is_not_shown():
    def collate(samples):
        return None if samples[0][1] == 0 else default_collate(samples)

    images, labels = small_images()
    datamodule = AugmentedDataModule(DataLoader(TensorDataset(images, labels), 4, collate_fn=collate))
    trainer(BatchPreview(samples=1, dirpath="."), limit_val_batches=0).fit(Plain(small_network()), datamodule)
    assert torch.equal(tile("train_epoch_000.png", 0, 0, 2, 1, 12), images[4])


def test_before_and_after_with_normalisation_undone_and_the_same_without_a_trainer():
    data = TensorDataset(*small_images())
    transforms = {
        "train_transform": [T.RandomHorizontalFlip(), NORMALIZE],
        "eval_transform": [T.RandomVerticalFlip(1), NORMALIZE],
    }
    datamodule, logger = AugmentedDataModule(data, data, batch_size=4, **transforms), TensorBoardLogger("logs")
    run = trainer(BatchPreview(samples=3, every_n_epochs=2), logger=logger, max_epochs=3, num_sanity_val_steps=1)
    run.fit(Plain(small_network()), datamodule=datamodule)

    folder = Path(logger.log_dir) / "previews"
    names = [f"{stage}_epoch_00{epoch}.png" for stage in ("train", "val") for epoch in (0, 2)]
    assert sorted(path.name for path in folder.iterdir()) == names
    assert [image.step for image in events(logger.log_dir).Images("preview/train")] == [1, 7]
    for column in range(3):
        before, after = (tile(folder / names[2], row, column, 2, 3, 12) for row in (0, 1))
        assert torch.equal(before, data[column][0])
        assert torch.equal(after, before.flip(1))
        before, after = (tile(folder / names[1], row, column, 2, 3, 12) for row in (0, 1))
        assert torch.equal(after, before) or torch.equal(after, before.flip(2))
    assert datamodule.observers == []
    assert write_preview(datamodule, "alone.png", samples=3, epoch=2).read_bytes() == (folder / names[1]).read_bytes()


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_dataset_that_normalises_by_itself(wrapped):
    datamodule = DataModuleWrapper(Theirs(), train_transform=T.Identity()) if wrapped else Theirs()
    statistics = {"mean": T.IMAGENET_MEAN, "std": T.IMAGENET_STD}
    run = trainer(BatchPreview(dirpath="out", **statistics), max_epochs=2, limit_val_batches=0)
    [message] = messages(lambda: run.fit(Plain(small_network()), datamodule=datamodule))
    assert "no TensorBoard, W&B or MLflow logger" in message
    for path in ("out/train_epoch_001.png", write_preview(datamodule, "alone.png", **statistics)):
        for row in range(1 + wrapped):
            assert torch.equal(tile(path, row, 1, 1 + wrapped, 4, 12), small_images()[0][1])


def test_colorization_shows_grey_hints_prediction_and_truth(photos):
    class Red(Plain):
        def forward(self, inputs):
            return torch.zeros_like(inputs[:, :2]) + torch.tensor([0.2, 0]).view(2, 1, 1)

        def test_step(self, batch, batch_idx):
            self(batch[0])

    photos = photos[..., :32, :32]
    datamodule = AugmentedDataModule(test=list(photos), eval_transform=T.ColorHints(3, 4))
    trainer(BatchPreview(dirpath="."), logger=TensorBoardLogger("logs")).test(Red(), datamodule, verbose=False)
    grey, hints, prediction, truth = (tile("test_epoch_000.png", row, 1, 4, 4, 32).int() for row in range(4))
    assert (truth - photos[1]).abs().max() <= 1
    assert (grey.amax(0) - grey.amin(0)).max() <= 1
    assert np.median(color.rgb2lab(prediction.byte().permute(1, 2, 0))[..., 1]) == pytest.approx(22, abs=0.5)
    assert torch.equal(hints.amax(0) - hints.amin(0) > 1, next(datamodule.batches("test"))[0][1, 3] > 0)


def test_hints_from_a_plain_loader_are_recognised(photos):
    rows = Comparison.of(T.ColorHints()(photos), None, None, 8).rows(None)
    assert list(rows) == ["grey", "hints", "truth"]


def test_mixed_sizes_show_no_padding_and_lab_is_undone(photos):
    rows = rows_of([photos[0], photos[1, :, :20, :30]], [T.CenterCrop(20), T.RGBToLab(), T.Normalize(0, 100)])
    assert np.array_equal(rows["before"][1], photos[1, :, :20, :30].permute(1, 2, 0))
    assert np.abs(rows["after"][1].astype(int) - rows["before"][1][:, 5:25]).max() <= 1


def test_a_normalisation_that_the_pipeline_undoes_is_not_undone_twice(photos):
    rows = rows_of(list(photos), [NORMALIZE, NORMALIZE.inverse()])
    assert np.array_equal(rows["before"], rows["after"])


@pytest.mark.parametrize("labelled", [False, True])
def test_each_view_has_its_own_normalisation_undone(photos, labelled):
    views = T.MultiView([NORMALIZE, T.Compose([T.RandomVerticalFlip(1), T.Normalize(0.5, 0.5)])])
    rows = rows_of([(photo, 0) if labelled else photo for photo in photos], views)
    assert np.array_equal(rows["view 1"], rows["before"])
    assert np.array_equal(rows["view 2"], np.flip(rows["before"], 1))


def test_a_restoration_target_gets_a_row(photos):
    rows = rows_of(list(photos), [T.InputAndTarget(), T.RandomInvert(1), NORMALIZE])
    assert list(rows) == ["before", "after", "target"]
    assert np.array_equal(rows["target"], rows["before"])
    assert np.array_equal(rows["after"], 255 - np.array(rows["before"]))


def test_complex_images_by_magnitude_and_phase():
    image = torch.polar(torch.linspace(1, 2, 8).expand(1, 8, 8) * 1e-6, torch.zeros(1, 8, 8))
    rows = rows_of([image, -image])
    assert list(rows) == ["before, magnitude", "before, phase", "after, magnitude", "after, phase"]
    assert rows["after, magnitude"][0][0, [0, -1], 0].tolist() == [0, 255]
    assert np.array_equal(*rows["after, magnitude"])
    assert [picture[0, 0, 0] for picture in rows["after, phase"]] == [255, 0]


def test_a_volume_by_its_middle_slice_with_its_mask():
    volume, mask = torch.full((1, 5, 6, 6), -1000.0), torch.zeros(5, 6, 6, dtype=torch.long)
    volume[0, 2, 1, 1], mask[2, 4, 0], mask[2, 4, 1] = 400, 3, 10
    rows = rows_of([{"image": volume, "mask": mask}], T.RandomHorizontalFlip(1))
    assert np.argwhere(rows["after"][0][..., 0]).tolist() == [[1, 4]]
    overlay = rows["after, mask"][0]
    assert np.argwhere(np.ptp(overlay, axis=2)).tolist() == [[4, 4], [4, 5]]
    assert overlay[4, 4].tolist() != overlay[4, 5].tolist()


def test_many_channels_get_a_row_each_and_nan_does_no_harm():
    image = torch.rand(6, 8, 8)
    image[0, 0, 0], image[1] = torch.nan, torch.inf
    rows = rows_of([image])
    assert [title for title in rows if "after" in title] == [f"after, channel {i}" for i in range(4)]
    assert np.array_equal(rows["after, channel 2"][0][..., 0], (image[2] * 255).round())


def test_boxes_and_keypoints_are_drawn_where_they_move():
    sample = {
        "image": torch.zeros(3, 32, 32),
        "boxes": torch.tensor([[2.0, 2, 8, 8]]),
        "keypoints": torch.tensor([[4.0, 20]]),
    }
    [picture] = rows_of([sample], T.RandomHorizontalFlip(1))["after"]
    assert [bool(picture[8 * y, 8 * x].any()) for x, y in [(24, 4), (28, 20), (2, 4), (4, 20)]] == [
        True,
        True,
        False,
        False,
    ]


def test_captions_name_classes_and_mixtures():
    images = torch.rand(2, 3, 8, 8)
    assert View.of((images, torch.tensor([1, 0])), None, 8).captions(["cat", "dog"]) == ["dog", "cat"]
    mixed = torch.tensor([[0.3, 0.7], [1, 0]])
    assert View.of((images, mixed), None, 8).captions(["cat", "dog"]) == ["70% dog 30% cat", "100% cat"]


def test_what_cannot_be_shown_or_saved_is_said_once():
    run = trainer(BatchPreview(), max_epochs=2, limit_val_batches=0)
    [message] = messages(lambda: run.fit(Plain(), loader(torch.randn(8, 3), torch.arange(8) % 3)))
    assert "must have shape (B, C, H, W)" in message
    Path("taken").touch()
    run = trainer(BatchPreview(dirpath="taken"), max_epochs=2, limit_val_batches=0)
    [message] = messages(lambda: run.fit(Plain(small_network()), Theirs()))
    assert "cannot be written" in message


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"path": "sheet.jpg"}, InputError, r"\.png file"),
        ({"split": "valid"}, InputError, "did you mean 'val'"),
        ({"split": "test"}, DataError, "has no test_dataloader"),
        ({"mean": 0.5}, InputError, "together"),
        ({"samples": 0}, InputError, "samples must be at least 1"),
        ({"datamodule": [1]}, InputError, "LightningDataModule"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        write_preview(**{"datamodule": Theirs(), "path": "sheet.png"} | options)


def shown(datamodule, **chosen):
    return Request(**dict.fromkeys(("split", "samples", "epoch", "step", "file")) | chosen).page(datamodule)


def test_a_step_has_the_pixels_that_the_model_got_and_wraps():
    steps = [T.RandomResizedCrop(16), T.RandomRotation(30, p=0.5), T.CutMix(num_classes=3)]
    data = ClassificationDataModule(class_folders("photos"), train_transform=steps, batch_size=11, num_workers=0)
    quiet_trainer(max_epochs=2, limit_val_batches=0).fit(model := Keeper(), data)
    page = np.array(Image.open(write_preview(data, "step.png", step=2)))
    assert page.shape[1] == np.array(Image.open(write_preview(data, "eight.png", step=2, samples=8))).shape[1]
    cell = 192  # a zoom of 12
    for column, image in enumerate(model.batches["train"][2][0][8:]):
        left = page.shape[1] - (8 - column) * (cell + 4)
        pixels = torch.from_numpy(page[-cell - 4 : -4 : 12, left : left + cell : 12]).permute(2, 0, 1)
        assert torch.equal(pixels, (image * 255).round().byte())
    assert column == 2


def test_a_file_is_shown_in_its_split_with_its_partner_by_name():
    steps = [T.CenterCrop(16), T.MixUp(num_classes=3)]
    data = ClassificationDataModule(class_folders("photos"), train_transform=steps, batch_size=4, num_workers=0)
    loader = data.loader("train")
    names = [[data.source("train").name(index) for index in loader.indices] for _ in loader][2]
    title, name, crop, mix = str(shown(data, file=f"photos/{names[1]}")).splitlines()
    assert (title, name.split()[0]) == ("train, epoch 0, batch 2", names[1])
    assert crop.endswith("height=16 width=16")
    assert mix.startswith(f"  MixUp partner={names[0]} share=")
    held = data.source("val").name(2)
    assert str(shown(data, file=held)).startswith(f"val, epoch 0, batch 0\n{held} (red)")
    with pytest.raises(DataError, match="not among the train files"):
        shown(data, file=f"photos/{held}", split="train")


def test_a_step_of_a_stream_is_read_up_to():
    data = AugmentedDataModule(Flow(10), train_transform=T.RandomVerticalFlip(1), batch_size=4)
    assert str(shown(data, step=2)).count("RandomVerticalFlip") == 2
    with pytest.raises(DataError, match="no train batch 3"):
        shown(data, step=3)


def test_a_preview_in_training_does_not_call_the_users_code_again():
    calls = []
    data = AugmentedDataModule(
        TensorDataset(*small_images()), train_transform=[lambda x: calls.append(1) or x], eval_transform=[]
    )
    trainer(BatchPreview(dirpath="."), limit_val_batches=0).fit(Plain(small_network()), data)
    assert calls == [1]
    assert Path("train_epoch_000.png").is_file()


@pytest.mark.filterwarnings("error:BatchPreview cannot")
def test_a_run_shows_the_same_files_and_draws_of_the_windows_that_it_read():
    steps = [T.RandomCrop(12), T.RandAugment()]
    data = ClassificationDataModule(class_folders("photos"), train_transform=steps, batch_size=4, num_workers=0)
    quiet_trainer(callbacks=BatchPreview(dirpath="."), limit_val_batches=0).fit(Keeper(), data)
    assert write_preview(data, "alone.png").read_bytes() == Path("train_epoch_000.png").read_bytes()
    assert str(shown(data)).count("RandAugment op=") == 8
