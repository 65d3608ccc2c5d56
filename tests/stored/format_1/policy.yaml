class_path: lit_aug.transforms.WeightedPolicy
init_args:
  ops: [Rotate, Color, FlipLR]
  num_ops: 2
  probabilities: [0.37633, 0.249431, 0.374238]
  magnitudes: [0.463874, 0.536065, 0.5]
  interpolation: bilinear
  fill: 0.0
  mask_fill: 0.0
  p: 1.0
