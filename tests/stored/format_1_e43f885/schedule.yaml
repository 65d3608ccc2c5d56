# lightning.pytorch==2.6.6
seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  callbacks:
  - class_path: lightning.pytorch.callbacks.ModelCheckpoint
    init_args:
      filename: '{step}'
      verbose: false
      save_last: true
      save_top_k: -1
      save_on_exception: false
      save_weights_only: false
      mode: min
      auto_insert_metric_name: true
      every_n_train_steps: 1
      enable_version_counter: true
  fast_dev_run: false
  max_epochs: 3
  max_steps: -1
  overfit_batches: 0.0
  check_val_every_n_epoch: 1
  log_every_n_steps: 1
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  inference_mode: true
  use_distributed_sampler: true
  detect_anomaly: false
  barebones: false
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  enable_autolog_hparams: true
model:
  class_path: lit_aug.Classifier
  init_args:
    network:
      class_path: lit_aug.nn.SmallResNet
      init_args:
        num_classes: 3
        widths:
        - 4
        - 4
        stem_stride: 2
        in_channels: 3
    num_classes: 3
    pretrained: true
    lr: 0.005
    weight_decay: 0.05
    label_smoothing: 0.1
data:
  class_path: lit_aug.ClassificationDataModule
  init_args:
    root: photos
    image_size: 16
    val_fraction: 0.1
    train_transform:
      class_path: lit_aug.Schedule
      init_args:
        pipelines:
          '0':
          - class_path: lit_aug.transforms.RandomResizedCrop
            init_args:
              size: 8
              scale:
              - 0.08
              - 1.0
              ratio:
              - 0.75
              - 1.3333333333333333
              interpolation: bilinear
              antialias: true
              p: 1.0
          - class_path: lit_aug.transforms.Normalize
            init_args:
              mean:
              - 0.485
              - 0.456
              - 0.406
              std:
              - 0.229
              - 0.224
              - 0.225
              inplace: false
          '1':
          - class_path: lit_aug.transforms.RandomResizedCrop
            init_args:
              size: 12
              scale:
              - 0.08
              - 1.0
              ratio:
              - 0.75
              - 1.3333333333333333
              interpolation: bilinear
              antialias: true
              p: 1.0
          - class_path: lit_aug.transforms.Normalize
            init_args:
              mean:
              - 0.485
              - 0.456
              - 0.406
              std:
              - 0.229
              - 0.224
              - 0.225
              inplace: false
          '2':
          - class_path: lit_aug.transforms.RandomResizedCrop
            init_args:
              size: 16
              scale:
              - 0.08
              - 1.0
              ratio:
              - 0.75
              - 1.3333333333333333
              interpolation: bilinear
              antialias: true
              p: 1.0
          - class_path: lit_aug.transforms.Normalize
            init_args:
              mean:
              - 0.485
              - 0.456
              - 0.406
              std:
              - 0.229
              - 0.224
              - 0.225
              inplace: false
    load_size: auto
    apply_profile: false
    batch_size: 8
    num_workers: 0
    drop_last: false
    persistent_workers: true
    on_error: raise
    on_device: false
    compute_statistics: false
    backend: torch
    repeats: 1
