# ResNet-50 from scratch on ImageNet, with the augmentation of torchvision's V2 weights, on every GPU of the node.
# Give --data.root the folder with train/<class>/ and val/<class>/. Needs the timm extra.
seed_everything: 0
trainer:
  max_epochs: 300
  precision: bf16-mixed
  callbacks:
    - class_path: lit_aug.MetricTracker
      init_args:
        task: classification
        stages: [val, test]
model:
  class_path: lit_aug.Classifier
  init_args:
    network: resnet50
    pretrained: false
    lr: 0.002
data:
  class_path: lit_aug.ClassificationDataModule
  init_args:
    image_size: 224
    batch_size: 128
    drop_last: true
    repeats: 4
    # Crops go down to 8% of a picture, so all its pixels count.
    load_size: null
    train_transform:
      class_path: lit_aug.recipes.imagenet_v2
      init_args:
        size: 176
    eval_transform:
      class_path: lit_aug.recipes.evaluation
      init_args:
        size: ${data.init_args.image_size}
        resize: 232
