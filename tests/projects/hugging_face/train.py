"""A Hugging Face dataset, with its transforms set on it."""

import datasets
import pytorch_lightning as pl
import torch
import torchvision.transforms.v2 as T
from model import Model
from torch.utils.data import DataLoader

to_float = [T.ToImage(), T.ToDtype(torch.float32, scale=True), T.Normalize([0.5] * 3, [0.25] * 3)]
augment = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), *to_float])
prepare = T.Compose([T.Resize(16), T.CenterCrop(16), *to_float])

splits = datasets.load_dataset("imagefolder", data_dir="photos", cache_dir="cache")
splits = splits.rename_columns({"image": "pixel_values", "label": "labels"})
train = splits["train"].with_transform(lambda rows: rows | {"pixel_values": list(map(augment, rows["pixel_values"]))})
val = splits["validation"].with_transform(lambda rows: rows | {"pixel_values": [*map(prepare, rows["pixel_values"])]})
data = DataLoader(train, batch_size=8, shuffle=True), DataLoader(val, batch_size=8)

pl.seed_everything(0)
trainer = pl.Trainer(max_epochs=3, accelerator="cpu", logger=False, enable_progress_bar=False)
trainer.fit(Model(keys=("pixel_values", "labels")), *data)
print(f"accuracy {trainer.callback_metrics['accuracy']:.2f} after {trainer.global_step} steps")
