# A hint-guided colorizer on the built-in demo scenes, or on your photographs with --data.root. It downloads nothing.
seed_everything: 0
trainer:
  max_epochs: 15
  log_every_n_steps: 1
  limit_val_batches: 3  # validate and test take all
  callbacks:
    - class_path: lit_aug.MetricTracker
      init_args:
        task: colorization
        stages: [val, test]
model:
  class_path: lit_aug.Colorizer
  init_args:
    network:
      class_path: lit_aug.nn.PropagationNet
data:
  class_path: lit_aug.ColorizationDataModule
  init_args:
    image_size: 224
    batch_size: 8
    apply_profile: true
    train_transform:
      - class_path: lit_aug.transforms.RandomResizedCrop
        init_args:
          size: ${data.init_args.image_size}
          scale: [0.35, 1.0]
      - class_path: lit_aug.transforms.RandomHorizontalFlip
      # Many hints, since a PropagationNet also trains on none and on a few of them in the same step.
      - class_path: lit_aug.transforms.ColorHints
        init_args:
          num_hints: [60, 110]
          patch_size: [1, 3]
          positions: uniform
          num_scribbles: [0, 1]
