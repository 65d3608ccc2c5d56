# An overlay for every GPU of the node: lit-aug fit --config classification --config ddp
# batch_size is per GPU. On several nodes, add --trainer.num_nodes.
trainer:
  strategy: ddp
  devices: auto
