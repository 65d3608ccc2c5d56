transforms: torchvision.transforms.v2
model:
  _target_: model.Model
data:
  _target_: pictures.Pictures
  batch_size: 12
  train_transform:
    - {_target_: "${transforms}.RandomResizedCrop", size: "???", scale: [0.3, 1]}
    - {_target_: "${transforms}.RandomHorizontalFlip"}
    - {_target_: "${transforms}.ToTensor"}
    - {_target_: "${transforms}.Normalize", mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25]}
  eval_transform:
    - {_target_: "${transforms}.Resize", size: [16, 16]}
    - {_target_: "${transforms}.ToTensor"}
    - {_target_: "${transforms}.Normalize", mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25]}
trainer:
  _target_: pytorch_lightning.Trainer
  _convert_: all
  max_epochs: 3
  accelerator: cpu
  enable_progress_bar: false
