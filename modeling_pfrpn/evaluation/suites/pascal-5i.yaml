# In a checkout of FSOD-VFM: VOC2007 test, difficult boxes kept. A split is scored on the classes of its examples.
_paper:
  split1: {1: {AP50: 77.5}, 5: {AP50: 85.8}}
  split2: {1: {AP50: 64.8}, 5: {AP50: 79.5}}
  split3: {1: {AP50: 65.3}, 5: {AP50: 78.2}}
split1:
  test: &test {path: "{dataset/PascalVOC/VOC2007Test/,}VOC2007", format: voc, split: test}
  support: {path: "{data/Pascal/vocsplit,supports}/split1/{shots}shot{_seed33,}.json", images: "{dataset,.}"}
split2:
  test: *test
  support: {path: "{data/Pascal/vocsplit,supports}/split2/{shots}shot{_seed33,}.json", images: "{dataset,.}"}
split3:
  test: *test
  support: {path: "{data/Pascal/vocsplit,supports}/split3/{shots}shot{_seed33,}.json", images: "{dataset,.}"}
