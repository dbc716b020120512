# The six sets of CD-FSOD, as its authors lay them out. Examples exist for 1, 5 and 10 shots.
ArTaxOr:
  test: {path: ArTaxOr/annotations/test.json, images: ArTaxOr/test}
  support: {path: "ArTaxOr/annotations/{shots}_shot.json", images: ArTaxOr/train}
Clipart1k:
  test: {path: clipart1k/annotations/test.json, images: clipart1k/test}
  support: {path: "clipart1k/annotations/{shots}_shot.json", images: clipart1k/train}
DIOR:
  test: {path: DIOR/annotations/test.json, images: DIOR/test}
  support: {path: "DIOR/annotations/{shots}_shot.json", images: DIOR/train}
DeepFish:
  test: {path: FISH/annotations/test.json, images: FISH/test}
  support: {path: "FISH/annotations/{shots}_shot.json", images: FISH/train}
NEU-DET:
  test: {path: NEU-DET/annotations/test.json, images: NEU-DET/test}
  support: {path: "NEU-DET/annotations/{shots}_shot.json", images: NEU-DET/train}
UODD:
  test: {path: UODD/annotations/test.json, images: UODD/test}
  support: {path: "UODD/annotations/{shots}_shot.json", images: UODD/train}
