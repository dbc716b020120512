# Adds ImageNet with the first stage's own boxes, more small objects, and queries that stay on their objects.
base: stage1.yaml
model:
  start_from: runs/stage1
  backbone: null
  config: {anchored_queries: true, centerness_score_share: 0.3}
  processor: {duplicate_iou: 0.75}
train:
  - path: runs/labels/coco
    weight: 0.36
    cached_views: 4000
    augmentation: {crop: 0.6, smallest_crop: 0.45, mosaic: 0.15, turn: 0.08, colour: 0.55}
  - path: runs/labels/voc
    weight: 0.15
    cached_views: 1400
    augmentation: {crop: 0.5, smallest_crop: 0.6, mosaic: 0.15, turn: 0.08, colour: 0.55}
  - path: runs/labels
    weight: 0.17
    cached_views: 2200
    augmentation: {synthetic: 1.0, turn: 0.3, colour: 0.5}
  - path: runs/self-labels
    weight: 0.15
    cached_views: 1000
    augmentation: {crop: 0.3, smallest_crop: 0.7, mosaic: 0.25, synthetic: 0.15, turn: 0.05, colour: 0.5}
  - path: runs/labels
    seed: 1
    weight: 0.17
    cached_views: 1200
    augmentation: {crop: 0.2, mosaic: 0.8, synthetic: 0.4, turn: 0.2, colour: 0.7}
training:
  max_steps: 1600
  learning_rate: 2.5e-3
  seed: 1
  save_steps: 400
