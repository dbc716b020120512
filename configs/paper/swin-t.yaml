base: swin-b.yaml
model:
  start_from: IDEA-Research/grounding-dino-tiny
