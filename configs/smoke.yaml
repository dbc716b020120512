# A tiny random model on the example images. It checks the training loop in seconds, with no download.
model:
  config:
    formulation: paper
    dense: true
    backbone_config:
      {model_type: dinov2, hidden_size: 32, num_hidden_layers: 1, num_attention_heads: 2, out_indices: [1]}
    d_model: 32
    num_queries: 50
    num_training_queries: 30
    encoder_layers: 1
    encoder_ffn_dim: 64
    encoder_attention_heads: 2
    decoder_layers: 1
    decoder_ffn_dim: 64
    decoder_attention_heads: 2
  processor: {size: {height: 128, width: 128}, antialias: true, duplicate_iou: 0.5}
train:
  - path: examples/labels.json
    augmentation: {mosaic: 0.2, synthetic: 0.2, colour: 0.3}
validation: {path: examples/labels.json}
muon: true
training:
  output_dir: runs/smoke
  max_steps: 12
  per_device_train_batch_size: 2
  learning_rate: 2e-3
  logging_steps: 4
  save_steps: 4
