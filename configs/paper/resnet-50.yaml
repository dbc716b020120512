# Transformers has no ResNet Grounding DINO, so this takes Swin-T's encoder and decoder and trains a new neck.
base: swin-t.yaml
model:
  backbone: microsoft/resnet-50
  backbone_settings: {out_indices: [2, 3, 4]}
rates:
  '^backbone\.encoder\.stages\.[123]': 0.1
  '^backbone\.': 0
  '^adapter\.attention|^embedding': 0.1
  '.': 1
