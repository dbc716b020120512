# Carries on from the mean of the first two stages, on new and larger views. Its synthetic scenes have
# more rows of objects and more handwriting.
base: stage1.yaml
model:
  start_from: runs/mean
  backbone: null
sizes: [[512, 512], [400, 400], [432, 592], [352, 448], [560, 416], [336, 672]]
train:
  - path: runs/labels/varied
    seed: 2
    weight: 0.3
    cached_views: 1800
    teacher: runs/teacher
    augmentation: {crop: 0.55, smallest_crop: 0.4, mosaic: 0.15, turn: 0.45, stretch: 0.1, colour: 0.6, most_stretch: 1.6}
  - path: data/coco
    seed: 2
    weight: 0.27
    cached_views: 1800
    teacher: runs/teacher
    augmentation: {crop: 0.5, smallest_crop: 0.4, mosaic: 0.2, turn: 0.12, stretch: 0.05, colour: 0.65, most_stretch: 1.6}
  - path: runs/labels/voc.parquet
    seed: 2
    weight: 0.13
    cached_views: 600
    augmentation: {crop: 0.3, smallest_crop: 0.6, mosaic: 0.15, turn: 0.12, colour: 0.75, most_stretch: 1.8}
  - path: runs/labels
    seed: 2
    weight: 0.3
    cached_views: 1920
    augmentation: {synthetic: 1.0, marks: 0.55, mosaic: 0.05, turn: 0.3, stretch: 0.45, colour: 0.5, most_stretch: 1.5}
training:
  max_steps: 850
  per_device_train_batch_size: 4
  learning_rate: 1.5e-3
  seed: 2
