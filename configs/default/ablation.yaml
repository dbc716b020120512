# A short run on the default model's data, in one process. Change one thing at a time, for example:
#   --model.config.use_adapter false     --train.3.weight 0     --train.0.model_labels false
base: stage1.yaml
training:
  max_steps: 700
  per_device_train_batch_size: 4
  warmup_steps: 30
  save_strategy: "no"
  ddp_find_unused_parameters: true
