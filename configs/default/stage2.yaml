# Carries on with new views, which have more whole, long and thin objects, beside the first stage's.
base: stage1.yaml
model:
  start_from: runs/stage1
  backbone: null
train:
  - path: runs/labels/varied
    weight: 0.14
    cached_views: 4800
    teacher: runs/teacher
    augmentation: {crop: 0.65, smallest_crop: 0.4, mosaic: 0.12, turn: 0.4, colour: 0.5, most_stretch: 1.5}
  - path: data/coco
    weight: 0.16
    cached_views: 3900
    teacher: runs/teacher
    augmentation: {crop: 0.55, smallest_crop: 0.45, mosaic: 0.25, turn: 0.08, colour: 0.6, most_stretch: 1.5}
  - path: runs/labels/voc.parquet
    weight: 0.04
    cached_views: 1500
    augmentation: {crop: 0.45, smallest_crop: 0.6, mosaic: 0.2, turn: 0.08, colour: 0.6, most_stretch: 1.5}
  - path: runs/labels
    weight: 0.08
    cached_views: 4500
    augmentation: {synthetic: 1.0, mosaic: 0.1, turn: 0.3, colour: 0.5, most_stretch: 1.5}
  - path: runs/labels/varied
    seed: 1
    weight: 0.19
    cached_views: 1080
    augmentation: {crop: 0.4, smallest_crop: 0.4, mosaic: 0.1, turn: 0.5, stretch: 0.2, colour: 0.6, most_stretch: 1.5}
  - path: runs/labels/voc.parquet
    seed: 1
    weight: 0.14
    cached_views: 780
    augmentation: {crop: 0.2, smallest_crop: 0.7, mosaic: 0.2, turn: 0.15, colour: 0.8, most_stretch: 1.8}
  - path: runs/labels
    seed: 1
    weight: 0.25
    cached_views: 1440
    augmentation: {synthetic: 1.0, marks: 0.7, stretch: 0.6, turn: 0.3, colour: 0.4, most_stretch: 1.5}
training:
  max_steps: 1000
  learning_rate: 1.5e-3
  seed: 1
