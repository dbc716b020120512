# The six sets of CD-FSOD, as its authors, PF-RPN's or FSOD-VFM's lay them out. Examples exist for 1, 5 and 10 shots.
_folders: [., dataset/CDFSOD, data/cdfsod]
_paper:
  mean:
    0: {AR100: 60.7, AR300: 65.3, AR900: 68.2, ARs: 38.5, ARm: 61.9, ARl: 80.3}
    1: {AP: 25.3}
    5: {AP: 31.3}
    10: {AP: 31.6}
  ArTaxOr: {1: {AP: 51.4}}
  DeepFish: {1: {AP: 35.0}, 5: {AP: 33.9}}
  NEU-DET: {1: {AP: 5.9}, 5: {AP: 7.4}}
  UODD: {1: {AP: 11.8}, 5: {AP: 17.3}}
ArTaxOr:
  test: {path: "ArTaxOr/annotations/test.json", images: "ArTaxOr/test"}
  support: {path: "ArTaxOr/annotations/{shots}_shot.json", images: "ArTaxOr/train"}
Clipart1k:
  test: {path: "clipart1k/annotations/test.json", images: "clipart1k/test"}
  support: {path: "clipart1k/annotations/{shots}_shot.json", images: "clipart1k/train"}
DIOR:
  test: {path: "DIOR/annotations/test.json", images: "DIOR/test{/new_test,}"}
  support: {path: "DIOR/annotations/{shots}_shot.json", images: "DIOR/train{/new_train,}"}
DeepFish:
  test: {path: "FISH/annotations/test.json", images: "FISH/test"}
  support: {path: "FISH/annotations/{shots}_shot.json", images: "FISH/train"}
NEU-DET:
  test: {path: "{NEU-DET,NEUDET}/annotations/test.json", images: "{NEU-DET,NEUDET}/test"}
  support: {path: "{NEU-DET,NEUDET}/annotations/{shots}_shot.json", images: "{NEU-DET,NEUDET}/train"}
UODD:
  test: {path: "UODD/annotations/test.json", images: "UODD/test"}
  support: {path: "UODD/annotations/{shots}_shot.json", images: "UODD/train"}
