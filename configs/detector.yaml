# A detector of your classes, from hundreds of images or more. For fewer, `pfrpn adapt` needs no settings.
#   pfrpn train detector --train.0.path my-data --output_dir runs/mine
# Add `--validation.path my-data --validation.split val` to calibrate its scores and to put its quality on its card.
classes: true
model:
  start_from: default
train:
  - path: my-data
    augmentation: {crop: 0.8, smallest_crop: 0.6, light: 0.45, most_stretch: 1.6}
rates: {'^backbone\.': 0, '.': 1}
muon: true
training:
  max_steps: 2000
  per_device_train_batch_size: 8
  learning_rate: 1.2e-3
  adam_beta2: 0.99
  max_grad_norm: 5.0
  warmup_steps: 0.02
  save_steps: 500
