# The default model, from a new head. `make default-model` labels the images and runs its three stages.
model:
  backbone: facebook/dinov2-small
  backbone_settings: {out_indices: [3, 6, 9, 12]}
  config:
    formulation: paper
    dense: true
    detail: true
    d_model: 128
    num_queries: 300
    most_queries: 500
    auto_precision: true
    encoder_layers: 1
    encoder_ffn_dim: 512
    encoder_attention_heads: 4
    encoder_n_points: 3
    decoder_layers: 2
    decoder_ffn_dim: 512
    decoder_attention_heads: 8
    decoder_n_points: 3
    fusion_dropout: 0.0
    centerness_score_share: 0.3
    class_loss_coefficient: 2.0
    bbox_loss_coefficient: 3.0
    centerness_loss_coefficient: 1.0
    router_loss_coefficient: 0.1
    background_weight: 0.5
  processor: {size: {max_pixels: 262144}, antialias: true, duplicate_iou: 0.5, alternatives: true, looks_closer: true}
sizes: [[448, 448], [384, 512], [528, 528], [496, 368], [320, 576], [368, 400]]
train:
  - path: runs/labels/varied
    weight: 0.35
    cached_views: 4800
    teacher: runs/teacher
    augmentation: {crop: 0.65, smallest_crop: 0.4, mosaic: 0.12, turn: 0.4, colour: 0.5, most_stretch: 1.5}
  - path: data/coco
    weight: 0.25
    cached_views: 3900
    teacher: runs/teacher
    augmentation: {crop: 0.55, smallest_crop: 0.45, mosaic: 0.25, turn: 0.08, colour: 0.6, most_stretch: 1.5}
  - path: runs/labels/voc.parquet
    weight: 0.11
    cached_views: 1500
    augmentation: {crop: 0.45, smallest_crop: 0.6, mosaic: 0.2, turn: 0.08, colour: 0.6, most_stretch: 1.5}
  - path: runs/labels
    weight: 0.29
    cached_views: 4500
    augmentation: {synthetic: 1.0, mosaic: 0.1, turn: 0.3, colour: 0.5, most_stretch: 1.5}
rates: {^backbone\.: 0, .: 1}
muon: true
training:
  max_steps: 4400
  per_device_train_batch_size: 6
  learning_rate: 4e-3
  weight_decay: 0.1
  adam_beta2: 0.99
  max_grad_norm: 5.0
  warmup_steps: 50
  bf16: true
  save_steps: 400
  logging_steps: 100
  ddp_find_unused_parameters: false
