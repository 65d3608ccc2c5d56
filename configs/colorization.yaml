# A hint-guided colorizer on the built-in demo scenes, or on your photographs with --data.root.
seed_everything: 0
trainer:
  max_epochs: 5
  log_every_n_steps: 1
  callbacks:
    - class_path: lit_aug.MetricTracker
      init_args:
        task: colorization
        stages: [val, test]
model:
  class_path: lit_aug.Colorizer
data:
  class_path: lit_aug.ColorizationDataModule
  init_args:
    image_size: 64
    batch_size: 16
    apply_profile: true
    train_transform:
      - class_path: lit_aug.transforms.RandomResizedCrop
        init_args:
          size: ${data.init_args.image_size}
          scale: [0.35, 1.0]
      - class_path: lit_aug.transforms.RandomHorizontalFlip
      # More and smaller hints than the paper's, which are meant for 256 pixels. One image in five gets none.
      - class_path: lit_aug.transforms.ColorHints
        init_args:
          patch_size: [1, 4]
          mean_hints: 25
          positions: uniform
          p: 0.8
