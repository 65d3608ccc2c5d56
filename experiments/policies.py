"""Compares augmentation policies on a CIFAR-10 subset, by test accuracy and CPU time on one thread.

python experiments/policies.py harmful data/cifar10    # a pool that is half harmful: uniform against learned
python experiments/policies.py sound data/cifar10      # no augmentation, fixed policies and a learned one
"""

import argparse
import logging
import resource
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch import Trainer, seed_everything
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import Dataset, TensorDataset
from torchvision.transforms import v2

import lit_aug
import lit_aug.transforms as T

MILD = ["Identity", "FlipLR", "Rotate", "TranslateX", "TranslateY", "ShearX", "Color", "Brightness"]
DESTROYING = ["Random", "RandBlend", "BTranslateX", "BTranslateY"]
HALF_HARMFUL = [*MILD, *DESTROYING, "BShearX", "BShearY", "BadContrast", "BadBrightness"]
SOUND = [  # RandAugment's fourteen
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Brightness", "Color", "Contrast"),
    *("Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize"),
]


class Arm(NamedTuple):
    transforms: list[nn.Module]
    learns: bool = False
    in_workers: Callable | None = None


class Result(NamedTuple):
    accuracy: float
    seconds: float
    policy: T.WeightedPolicy | None


class PillowImages(Dataset):
    """torchvision's usual way: one Pillow image at a time."""

    def __init__(self, data: TensorDataset, transform: Callable) -> None:
        self.images = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in data.tensors[0]]
        self.labels, self.transform = data.tensors[1], transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.transform(self.images[index]), self.labels[index]


def on_top(*transforms: nn.Module) -> list[nn.Module]:
    return [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), *transforms]


def torchvision_control() -> Arm:
    policy = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)
    steps = [v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip(), policy, v2.PILToTensor()]
    return Arm([], in_workers=v2.Compose(steps))


EXPERIMENTS: dict[str, dict[str, Callable[[], Arm]]] = {
    "harmful": {
        "uniform": lambda: Arm(on_top(T.WeightedPolicy(HALF_HARMFUL))),
        "learned": lambda: Arm(on_top(T.LearnablePolicy(HALF_HARMFUL)), learns=True),
    },
    "sound": {
        "none": lambda: Arm([]),
        "crop + flip": lambda: Arm(on_top()),
        "RandAugment": lambda: Arm(on_top(T.RandAugment())),
        "TrivialAugment": lambda: Arm(on_top(T.TrivialAugmentWide())),
        "torchvision's TrivialAugment": torchvision_control,
        "learned": lambda: Arm(on_top(T.LearnablePolicy(SOUND)), learns=True),
    },
}


def read(folder: Path, count: int) -> TensorDataset:
    """The first files of each class."""
    classes = sorted(each for each in folder.iterdir() if each.is_dir())
    files = [(file, label) for label, each in enumerate(classes) for file in sorted(each.iterdir())[: count // 10]]
    images = np.stack([np.asarray(Image.open(file).convert("RGB")) for file, _ in files])
    return TensorDataset(torch.from_numpy(images).permute(0, 3, 1, 2).contiguous(), torch.tensor([y for _, y in files]))


def cpu_seconds() -> float:
    """Of this process, and of the workers that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def train(arm: Arm, data: TensorDataset, test: TensorDataset, steps: int, seed: int) -> Result:
    seed_everything(seed, workers=True, verbose=False)
    normalize = T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)
    datamodule = lit_aug.AugmentedDataModule(
        PillowImages(data, arm.in_workers) if arm.in_workers else data,
        test=test,
        train_transform=[*arm.transforms, normalize],
        eval_transform=normalize,
        batch_size=64,
        drop_last=True,
        num_workers=1 if arm.in_workers else 0,
        persistent_workers=False,
    )
    model = lit_aug.Classifier(lit_aug.nn.SmallResNet(10, widths=(16, 32, 64)), lr=0.01)
    learner = lit_aug.PolicyLearner(filename=None)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = Trainer(accelerator="cpu", max_steps=steps, callbacks=[learner] * arm.learns, **quiet)
    start = cpu_seconds()
    trainer.fit(model, datamodule=datamodule)
    seconds = cpu_seconds() - start
    accuracy = trainer.test(model, datamodule=datamodule, verbose=False)[0]["test/accuracy"]
    return Result(100 * accuracy, seconds, learner.policies[0].fixed() if arm.learns else None)


def spread(values: list[float], digits: int = 1) -> str:
    deviation = statistics.stdev(values) if len(values) > 1 else 0
    return f"{statistics.mean(values):.{digits}f} ± {deviation:.{digits}f}"


def report(results: dict[str, list[Result]]) -> None:
    print("\n| Augmentation | Test accuracy, % | CPU time, s |\n|---|---|---|")
    for name, runs in results.items():
        print(f"| {name} | {spread([run.accuracy for run in runs])} | {spread([run.seconds for run in runs])} |")
    policies = [run.policy for run in results["learned"]]
    print("\n| Op | Probability, % | Magnitude |\n|---|---|---|")
    for place, op in enumerate(policies[0].ops):
        probabilities = [100 * policy.probabilities[place] for policy in policies]
        print(f"| {op} | {spread(probabilities)} | {spread([policy.magnitudes[place] for policy in policies], 2)} |")
    if "uniform" in results:
        shares = [100 * sum(each.probabilities[each.ops.index(op)] for op in DESTROYING) for each in policies]
        pairs = list(zip(results["learned"], results["uniform"], strict=True))
        print(f"\nLabel-destroying ops: {spread(shares)}%, at most {max(shares):.1f}%")
        print(f"Gain: {spread([learned.accuracy - uniform.accuracy for learned, uniform in pairs])} points")
        print(f"Time: {spread([learned.seconds / uniform.seconds for learned, uniform in pairs], 2)} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("root", type=Path, help="holds train/<class>/ and test/<class>/")
    parser.add_argument("--images", type=int, default=4000, help="for training, with those that the learner holds out")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    data, test = read(options.root / "train", options.images), read(options.root / "test", 5000)
    arms = EXPERIMENTS[options.experiment]
    for build in arms.values():  # kernels compile on first use
        train(build(), data, TensorDataset(*test[:64]), 10, 0)
    results: dict[str, list[Result]] = {name: [] for name in arms}
    for seed in options.seeds:
        for name, build in arms.items():
            results[name].append(run := train(build(), data, test, options.steps, seed))
            print(f"seed {seed}, {name}: {run.accuracy:.1f}% in {run.seconds:.1f} s", flush=True)
    report(results)


if __name__ == "__main__":
    main()
