# A pretrained timm backbone on your photographs (--data.root). Needs the timm extra.
seed_everything: 0
trainer:
  max_epochs: 5
  log_every_n_steps: 1
  callbacks:
    - class_path: lit_aug.MetricTracker
      init_args:
        task: classification
        stages: [val, test]
model:
  class_path: lit_aug.Classifier
  init_args:
    network: resnet18.a1_in1k
    lr: 0.001
data:
  class_path: lit_aug.ClassificationDataModule
  init_args:
    image_size: 160
    val_fraction: 0.2
    batch_size: 32
