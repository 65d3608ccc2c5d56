"""A loop of its own on two Fabric ranks."""

import torch
import torchvision.transforms.v2 as T
from lightning.fabric import Fabric
from model import Model
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

to_float = [T.ToImage(), T.ToDtype(torch.float32, scale=True), T.Normalize([0.5] * 3, [0.25] * 3)]
augment = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), *to_float])
prepare = T.Compose([T.Resize(16), T.CenterCrop(16), *to_float])

fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
fabric.seed_everything(fabric.global_rank)
model = Model()
network, optimizer = fabric.setup(model.net, model.configure_optimizers())
train = DataLoader(ImageFolder("photos/train", augment), batch_size=4, shuffle=True)
val = DataLoader(ImageFolder("photos/val", prepare), batch_size=4)
train, val = fabric.setup_dataloaders(train, val)

for _ in range(3):
    for images, labels in train:
        optimizer.zero_grad()
        fabric.backward(torch.nn.functional.cross_entropy(network(images), labels))
        optimizer.step()
with torch.no_grad():
    is_right = torch.cat([network(images).argmax(1) == labels for images, labels in val])
right, count = fabric.all_reduce(torch.tensor([is_right.sum(), len(is_right)]), reduce_op="sum")
fabric.print(f"accuracy {right / count:.2f} after {3 * len(train)} steps")
