seed_everything: 0
trainer:
  max_epochs: 3
  accelerator: cpu
  enable_progress_bar: false
data:
  batch_size: 12
  size: 0
