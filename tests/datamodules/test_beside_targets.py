"""Statistics, checks, precision, callbacks and checkpoints beside clips, cameras and crops that see their targets."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close
from torchvision import tv_tensors

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, InputError, recipes
from lit_aug.tasks.preprocessing import delivered_size
from tests.cli.target_jobs import Saving, cameras
from tests.datamodules.kit import quiet_trainer
from tests.datamodules.test_target_recipes import picture, with_objects

VIDEO = {0: "video"}
TINT = torch.tensor([1, 0.6, 0.2]).view(3, 1, 1)
CLIPS = [((picture(number, 4)[0] * TINT).byte(), number % 2) for number in range(6)]


def assert_measures(data, pictures):
    values = torch.cat([each.movedim(-3, 0).flatten(1) for each in pictures], 1).double()
    assert_close(torch.tensor(data.statistics()), torch.stack([values.mean(1), values.std(1, False)]).float())


def per_camera(wrist, front):
    wrist = T.Compose([T.RandomCrop(16, foreground=0.5), *wrist], roles={"wrist_mask": "mask"})
    return T.PerItem({"wrist": wrist, "front": T.Compose([T.RandomCrop(12), *front], roles=VIDEO)})


class ClipNetwork(nn.Conv3d):
    def __init__(self):
        super().__init__(3, 2, 1)

    def forward(self, clips):
        return super().forward(clips.transpose(1, 2)).mean((2, 3, 4))


@pytest.mark.parametrize("options", [{}, {"on_device": True}], ids=str)
def test_statistics_of_clips_are_those_of_their_channels(options):
    pipeline = T.Compose([T.RandomCrop(8), T.Normalize(0, 1)], roles=VIDEO)
    data = AugmentedDataModule(CLIPS, train_transform=pipeline, compute_statistics=True, **options)
    assert_measures(data, [clip / 255 for clip, _ in CLIPS])


def test_statistics_of_typed_clips_follow_the_preprocessing():
    clips = [tv_tensors.Video(clip[..., :40, :40]) for clip, _ in CLIPS]
    data = AugmentedDataModule(clips, train_transform=[T.CenterCrop(20), T.Normalize(0, 1)], compute_statistics=True)
    assert_measures(data, [clip.data[..., 10:30, 10:30] / 255 for clip in clips])
    assert next(data.batches()).mean((0, 1, 3, 4)).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("pipeline", "sample"),
    [
        (recipes.segmentation(32), picture),
        (T.Compose([T.RandomIoUCrop(), T.SanitizeBoundingBoxes(), T.Normalize(0, 1)]), with_objects),
    ],
)
def test_statistics_leave_out_random_sizes_and_crops_that_need_targets(pipeline, sample):
    samples = list(map(sample, range(3)))
    assert_measures(AugmentedDataModule(samples, train_transform=pipeline), [image / 255 for image, _ in samples])


@pytest.mark.parametrize("pad", [T.Pad((2, 0)), T.PadIfNeeded(4, 8)])
def test_statistics_count_the_padding_after_a_crop_that_looks(pad):
    crop = T.RandomCrop(4, foreground=1)
    pipeline = T.Compose([crop, pad, T.Normalize(0, 1)], roles={1: "mask"})
    data = AugmentedDataModule([(torch.ones(1, 9, 9), torch.ones(9, 9).byte())], train_transform=pipeline)
    assert data.statistics() == ((0.5,), (0.5,))
    assert crop.foreground == 1


def test_statistics_follow_what_per_channel_always_does():
    images = [clip[0] for clip, _ in CLIPS]
    steps = [T.PerChannel([T.RandomInvert(1), T.RandomIntensityScale()]), T.Normalize(0, 1)]
    assert_measures(AugmentedDataModule(images, train_transform=steps), [1 - image / 255 for image in images])


@pytest.mark.parametrize("steps", [[T.Normalize(0, 1), per_camera([], [])], [T.PerChannel([T.Normalize(0, 1)])]])
def test_statistics_that_one_normalize_cannot_take_are_refused(steps):
    with pytest.raises(InputError, match=f"statistics .* {steps[-1].name}"):
        AugmentedDataModule([cameras(0)], train_transform=steps, compute_statistics=True)
    with pytest.raises(InputError, match=f"statistics .* {steps[-1].name}"):
        AugmentedDataModule([cameras(0)], train_transform=steps).statistics()


def test_scales_are_compared_for_each_camera():
    def build(train, evaluation):
        return AugmentedDataModule(val=[cameras(0)], train_transform=train, eval_transform=evaluation)

    first, second = [T.Normalize(0.5, 0.2)], [T.Normalize(0.1, 0.3)]
    build([per_camera([], []), *first], per_camera(first, first))
    with pytest.raises(InputError, match="for 'front', training has Normalize.* evaluation has none"):
        build(per_camera(first, first), per_camera(first, []))
    with pytest.warns(UserWarning, match="for '(wrist|front)'.*their scales differ"):
        build(per_camera(first, second), per_camera(second, first))


def test_a_schedule_keeps_its_cameras():
    with pytest.raises(InputError, match="same roles"):
        lit_aug.Schedule({0: per_camera([], []), 1: T.PerItem({"wrist": T.RandomCrop(8)})})


def test_cameras_resume_in_half_precision_after_a_hook_that_sees_them_whole():
    class Hooked(Saving):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            assert min(batch["wrist"].shape[-2:] + batch["front"].shape[-2:]) >= 60
            return batch

    def last_batch(steps, **resumed):
        data = AugmentedDataModule(
            list(map(cameras, range(6))), train_transform=per_camera([], []), batch_size=2, seed=0, num_workers=0
        )
        (trainer := quiet_trainer(max_epochs=steps, precision="bf16-true")).fit(Hooked(), data, **resumed)
        trainer.save_checkpoint("run.ckpt")
        return torch.load("batch.pt")

    unbroken, _ = last_batch(2), last_batch(1)
    assert_close(last_batch(2, ckpt_path="run.ckpt"), unbroken)
    assert [unbroken[key].dtype for key in ("wrist", "front", "wrist_mask")] == [*[torch.bfloat16] * 2, torch.uint8]


def test_a_classifier_of_clips_reports_and_predicts_but_is_no_predictor_of_images():
    clips = [(np.full((3, 20, 30, 3), (200, 0, 0), np.uint8), label) for label in (0, 1)]
    data = AugmentedDataModule(clips, clips, predict=clips, train_transform=recipes.videomae(16, 2))
    model = lit_aug.Classifier(ClipNetwork(), num_classes=2)
    trainer = quiet_trainer(callbacks=[lit_aug.MistakeReport(".")])
    trainer.fit(model, data)
    trainer.save_checkpoint("clips.ckpt")
    trainer.validate(model, data, verbose=False)
    assert (np.array(Image.open("val_mistakes.png")) == (200, 0, 0)).all(2).sum() == 192 * 128
    predictor = lit_aug.load("clips.ckpt", network=ClipNetwork())
    batch = torch.from_numpy(np.stack([clip for clip, _ in clips])).movedim(-1, 2)
    assert_close(predictor.model(predictor.transform(batch)), trainer.predict(model, data)[0])
    for call in (lambda: predictor.predict(batch[0]), lambda: predictor.export("clips.pt2")):
        with pytest.raises(InputError, match="single images, and not clips"):
            call()
    assert delivered_size(AugmentedDataModule(clips, train_transform=T.Compose([], roles=VIDEO)), "train") == [20, 30]


def test_a_predictor_refuses_typed_clips_and_cameras():
    with pytest.raises(InputError, match="not clips"):
        lit_aug.Predictor(nn.Flatten(), T.Compose([])).predict(tv_tensors.Video(CLIPS[0][0]))
    with pytest.raises(InputError, match="not the items of a PerItem"):
        lit_aug.Predictor(nn.Flatten(), T.Compose([per_camera([], [])])).predict(CLIPS[0][0][0])


def test_a_classifier_drops_no_camera():
    data = AugmentedDataModule([cameras(0) | {"label": 0}], train_transform=per_camera([], []))
    with pytest.raises(InputError, match="one picture, but PerItem has"):
        quiet_trainer().fit(lit_aug.Classifier(num_classes=2), data)


def test_a_network_for_images_says_that_it_got_clips():
    data = AugmentedDataModule(CLIPS, train_transform=recipes.videomae(16, 2))
    with pytest.raises(InputError, match=r"\(6, 4, 3, 16, 16\)"):
        quiet_trainer().fit(lit_aug.Classifier(num_classes=2), data)


def test_a_policy_is_learned_on_clips():
    policy = T.LearnablePolicy(["Identity", "Brightness"])
    data = AugmentedDataModule(CLIPS * 3, train_transform=T.Compose([T.CenterCrop(16), policy], roles=VIDEO), seed=0)
    trainer = quiet_trainer(max_epochs=2, callbacks=[lit_aug.PolicyLearner(held_out=4)])
    trainer.fit(lit_aug.Classifier(ClipNetwork(), num_classes=2), data)
    assert 0.01 < (policy.probabilities - 0.5).abs().max() < 0.5
