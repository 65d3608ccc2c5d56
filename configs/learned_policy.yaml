# A small ResNet that learns its augmentation policy as it trains: on the demo scenes, or on --data.root.
# The policy is exported beside the logs as learned_policy.yaml.
seed_everything: 0
trainer:
  max_epochs: 20
  log_every_n_steps: 5
  callbacks:
    - class_path: lit_aug.PolicyLearner
    - class_path: lit_aug.MetricTracker
      init_args:
        task: classification
        stages: [val, test]
model:
  class_path: lit_aug.Classifier
  init_args:
    lr: 0.0015
data:
  class_path: lit_aug.ClassificationDataModule
  init_args:
    image_size: 64
    batch_size: 32
    train_transform:
      - class_path: lit_aug.transforms.RandomResizedCrop
        init_args:
          size: ${data.init_args.image_size}
          scale: [0.5, 1.0]
      - class_path: lit_aug.transforms.RandomHorizontalFlip
      - class_path: lit_aug.transforms.LearnablePolicy
        init_args:
          ops: [Identity, ShearX, ShearY, TranslateX, TranslateY, Rotate, Brightness, Color, Contrast, Sharpness,
                Posterize, Solarize, AutoContrast, Equalize]
          fill: 128
      - class_path: lit_aug.transforms.Normalize
        init_args:
          mean: [0.485, 0.456, 0.406]
          std: [0.229, 0.224, 0.225]
