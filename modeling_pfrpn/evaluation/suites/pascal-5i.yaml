# VOC2007 test, difficult boxes kept. Each split is scored on the five classes that its examples name.
split1:
  test: {path: VOC2007, format: voc, split: test}
  support: {path: "supports/split1/{shots}shot.json", images: .}
split2:
  test: {path: VOC2007, format: voc, split: test}
  support: {path: "supports/split2/{shots}shot.json", images: .}
split3:
  test: {path: VOC2007, format: voc, split: test}
  support: {path: "supports/split3/{shots}shot.json", images: .}
