# In a checkout of FSOD-VFM: COCO val2017, scored on the classes that the examples name, the 20 of Pascal VOC.
_paper:
  coco-20i: {10: {AP: 44.0, AP50: 59.4}, 30: {AP: 45.8, AP50: 61.9}}
coco-20i:
  test: {path: "{dataset/coco/,}annotations/instances_val2017.json", images: "{dataset/coco/,}val2017"}
  support: {path: "{data/coco/few_shot_,supports/}{shots}shot{_seed33,}.json", images: "{dataset,.}"}
