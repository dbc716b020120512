# FSOD-VFM with the checkpoints of its paper. Give UPN's boxes with --proposals.
base: paper
segmenter: facebook/sam2.1-hiera-large
encoder: facebook/dinov2-large
