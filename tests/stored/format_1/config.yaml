seed_everything: 0
trainer:
  accelerator: cpu
  max_epochs: 2
  limit_val_batches: 1
  enable_progress_bar: false
  log_every_n_steps: 1
  callbacks:
    - class_path: lit_aug.PolicyLearner
    - class_path: lit_aug.MetricTracker
      init_args:
        task: classification
model:
  class_path: lit_aug.Classifier
  init_args:
    network:
      class_path: lit_aug.nn.SmallResNet
      init_args:
        widths: [4, 4]
data:
  class_path: lit_aug.ClassificationDataModule
  init_args:
    image_size: 16
    batch_size: 50
    train_transform:
      - class_path: lit_aug.transforms.RandomResizedCrop
        init_args:
          size: ${data.init_args.image_size}
      - class_path: lit_aug.transforms.LearnablePolicy
        init_args:
          ops: [Rotate, Color, FlipLR]
      - class_path: lit_aug.transforms.Normalize
        init_args:
          mean: [0.485, 0.456, 0.406]
          std: [0.229, 0.224, 0.225]
