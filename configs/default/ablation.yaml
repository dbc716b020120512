# A short run from a new head on the second stage's data. Change one thing at a time, for example:
#   --model.config.use_adapter false     --train.3.weight 0     --train.0.model_labels false
base: stage2.yaml
model:
  start_from: null
  backbone: facebook/dinov2-small
training:
  max_steps: 150
  learning_rate: 5e-3
  warmup_steps: 10
  save_strategy: "no"
  dataloader_num_workers: 0
  ddp_find_unused_parameters: true
