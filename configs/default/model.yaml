# The default model, from a new head, for one GPU with 16 cores beside it. `make default-model` labels the images first.
model:
  backbone: facebook/dinov2-small
  backbone_settings: {out_indices: [3, 6, 9, 12]}
  config:
    formulation: paper
    dense: true
    detail: true
    d_model: 128
    neck_blocks: 3
    optional_maps: 2
    num_queries: 500
    num_training_queries: 300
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
sizes: [[512, 512], [336, 432], [432, 592], [400, 400], [592, 432], [608, 656], [336, 672]]
train:
  - path: runs/labels/varied.parquet
    weight: 0.29
    teacher: runs/teacher
    augmentation: {crop: 0.55, smallest_crop: 0.35, mosaic: 0.15, turn: 0.45, stretch: 0.1, colour: 0.6, most_stretch: 1.6}
  - path: runs/labels/coco.parquet
    weight: 0.29
    teacher: runs/teacher
    augmentation: {crop: 0.55, smallest_crop: 0.35, mosaic: 0.22, turn: 0.12, stretch: 0.05, colour: 0.65, most_stretch: 1.6}
  - path: runs/labels/voc.parquet
    weight: 0.1
    augmentation: {crop: 0.3, smallest_crop: 0.6, mosaic: 0.15, turn: 0.12, colour: 0.75, most_stretch: 1.8}
  - path: runs/labels
    weight: 0.32
    augmentation: {synthetic: 1.0, marks: 0.4, mosaic: 0.05, turn: 0.3, stretch: 0.3, colour: 0.5, most_stretch: 1.5}
rates: {^backbone\.: 0, .: 1}
muon: true
training:
  max_steps: 6000
  per_device_train_batch_size: 48
  dataloader_num_workers: 15
  learning_rate: 4e-3
  weight_decay: 0.1
  adam_beta2: 0.99
  max_grad_norm: 5.0
  warmup_steps: 60
  bf16: true
  save_steps: 1000
  logging_steps: 100
  ddp_find_unused_parameters: false
