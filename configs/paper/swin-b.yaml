# The run as the paper's text has it: Grounding DINO Swin-B, on streams of 5% of COCO and of ImageNet-1k.
# The authors' real run is authors.yaml. First make ImageNet's pseudo boxes:
#   pfrpn pseudo-label ILSVRC/imagenet-1k --set fraction=0.05 --output runs/imagenet-5-percent.parquet
model:
  start_from: IDEA-Research/grounding-dino-base
train:
  - path: detection-datasets/coco
    box_format: xyxy
    fraction: 0.05
    weight: 5900  # The weights are the sources' sizes, as if they were joined.
    augmentation: &release {flip: 0.5, crop: 0.5, smallest_crop: 0.6, smallest_scale: 0.6}
  - path: runs/imagenet-5-percent.parquet
    weight: 64000
    augmentation: *release
validation: {path: detection-datasets/coco, split: val, box_format: xyxy, fraction: 0.1}
# The parameters that the release trains, at its rates. The gates are new, and learn as the router does.
rates:
  '\.heads?\.|^query_embedding': 1
  '^adapter\.router|gate$': 1
  '^encoder\..*\.fc[12]\.': 1
  '^backbone\..*\.mlp\.': 0.5
  '^adapter\.|^embedding': 0.1
training:
  max_steps: 8750  # One pass on four devices.
  per_device_train_batch_size: 2
  learning_rate: 1e-4
  lr_scheduler_type: constant
  weight_decay: 1e-4
  max_grad_norm: 0.1
  save_steps: 1000
  dataloader_num_workers: 2
