"""The errors that a project meets while it adopts lit_aug name the fix."""

import lightning as L
import pytest
import torchvision.transforms as v1
from torch.utils.data import DataLoader
from torchvision.datasets import FakeData

import lit_aug
import lit_aug.transforms as T


class TwoCrops:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return [self.transform(image), self.transform(image)]


CROPS = FakeData(4, (3, 16, 16), transform=TwoCrops(v1.ToTensor()))


class OwnLoader(DataLoader):
    def __iter__(self):
        yield from super().__iter__()


class Subclass(lit_aug.AugmentedDataModule):
    def train_dataloader(self):
        return DataLoader(FakeData(4, (3, 16, 16)), batch_size=4)


class Plain(L.LightningDataModule):
    def __init__(self, loader=DataLoader, transform=None):
        super().__init__()
        self.loader = loader(FakeData(4, (3, 16, 16), transform=transform), batch_size=4)

    def train_dataloader(self):
        return self.loader


def wrapped(pipeline, **options):
    return lit_aug.DataModuleWrapper(Plain(**options), train_transform=pipeline)


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (Subclass, "wrap a plain LightningDataModule in DataModuleWrapper"),
        (lambda: wrapped(T.Resize(8), loader=OwnLoader), "OwnLoader .* Use a plain DataLoader"),
        (lambda: wrapped(TwoCrops(v1.RandomCrop(8))), r"TwoCrops .* T\.MultiView"),
        (lambda: wrapped(v1.Compose([v1.Resize(12), TwoCrops(v1.RandomCrop(8))])), r"T\.MultiView"),
        (lambda: wrapped(TwoCrops(v1.ToTensor())), r"expects a PIL image.* T\.MultiView"),
        (lambda: wrapped(v1.TenCrop(8)), r"T\.TenCrop in its place"),
        (lambda: wrapped(lambda image: image.convert("L")), "expects a PIL image.* leave this one in the dataset"),
        (lambda: wrapped(T.Resize(8), transform=TwoCrops(v1.RandomCrop(8))), r"T\.MultiView"),
        (lambda: lit_aug.AugmentedDataModule(CROPS, batch_size=4, num_workers=0), r"T\.MultiView"),
    ],
)
def test_an_error_names_the_fix(make, fix):
    trainer = L.Trainer(max_steps=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    with pytest.raises(lit_aug.InputError, match=fix):
        trainer.fit(lit_aug.Classifier(num_classes=10), make())
