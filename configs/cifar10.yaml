# CIFAR-10 from folders: --data.root names the one that holds train/<class>/ and test/<class>/.
seed_everything: 0
trainer:
  max_epochs: 18
  callbacks:
    - class_path: lit_aug.MetricTracker
      init_args:
        task: classification
        stages: [val, test]
model:
  class_path: lit_aug.Classifier
  init_args:
    network:
      class_path: lit_aug.nn.SmallResNet
      init_args:
        widths: [32, 64, 128]
    lr: 0.01
data:
  class_path: lit_aug.ClassificationDataModule
  init_args:
    root: data/cifar10
    image_size: 32
    val_fraction: 0.02
    batch_size: 128
    train_transform:
      - class_path: lit_aug.transforms.RandomCrop
        init_args:
          size: ${data.init_args.image_size}
          padding: 2
          padding_mode: reflect
      - class_path: lit_aug.transforms.RandomHorizontalFlip
      - class_path: lit_aug.transforms.Normalize
        init_args:
          mean: [0.485, 0.456, 0.406]
          std: [0.229, 0.224, 0.225]
