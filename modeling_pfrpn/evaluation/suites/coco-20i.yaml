# COCO val2017, scored on the classes that the examples name: the 20 of Pascal VOC.
coco-20i:
  test: {path: annotations/instances_val2017.json, images: val2017}
  support: {path: "supports/{shots}shot.json", images: .}
