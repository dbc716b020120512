model:
  config:
    formulation: paper
    dense: true
    detail: true
    backbone_config:
      {model_type: dinov2, hidden_size: 4, image_size: 28, num_hidden_layers: 1, num_attention_heads: 1, out_indices: [1]}
    d_model: 16
    num_queries: 10
    num_training_queries: 10
    encoder_layers: 1
    encoder_ffn_dim: 16
    encoder_attention_heads: 2
    decoder_layers: 1
    decoder_ffn_dim: 16
    decoder_attention_heads: 2
  processor: {size: {max_pixels: 4096}, antialias: true, duplicate_iou: 0.5, alternatives: true, looks_closer: true}
train:
  - path: examples/labels.json
sizes: [[64, 64], [48, 80]]
rates: {decoder.layers|selection: 1}
muon: true
training: {max_steps: 4, per_device_train_batch_size: 2, learning_rate: 1e-2, logging_steps: 1, save_steps: 2, save_total_limit: 2, use_cpu: true, report_to: none}
