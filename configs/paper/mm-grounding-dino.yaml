base: swin-b.yaml
model:
  start_from: openmmlab-community/mm_grounding_dino_base_all
