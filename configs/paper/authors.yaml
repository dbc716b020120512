# The authors' real run: their list of 5% of COCO and 5% of FSOD's training set, in their layout, for 12 epochs.
# docs/papers.md has the downloads.
base: swin-b.yaml
model:
  backbone_settings: {drop_path_rate: 0.3}
train:
  - path: data/coco/annotations/merged_one_class_area.json
    images: data/coco/train2017
    skip_unfit: true  # FSOD states a wrong size for some of its images.
    augmentation: {flip: 0.5, crop: 0.5, smallest_crop: 0.6, smallest_scale: 0.6}
validation: null
rate_drops: [11]
training:
  max_steps: -1
  num_train_epochs: 12
