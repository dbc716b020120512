# The default model on images of your own, for a number of steps that suits how many they are:
#   pfrpn train finetune --train.0.path my-data --output_dir runs/mine
# Add `--validation.path my-data --validation.split val` to measure recall as it goes and keep the best weights.
model:
  start_from: default
train:
  - path: my-data
    augmentation: {crop: 0.5, smallest_crop: 0.6, mosaic: 0.1, colour: 0.2}
rates: {'^backbone\.': 0, '.': 1}
muon: true
compare: true
training:
  per_device_train_batch_size: 4
  learning_rate: 3e-4
  weight_decay: 0.05
  max_grad_norm: 5.0
  warmup_steps: 0.05
  save_steps: 50
  load_best_model_at_end: true
