# What the default model was made from, for its card. Each licence is the one that the publisher states.
DINOv2-small, the frozen backbone: Oquab et al., facebook/dinov2-small, Apache-2.0
SAM 2.1 tiny, which model-labelled VOC and the varied sets: Ravi et al., facebook/sam2.1-hiera-tiny, Apache-2.0
The teacher, which model-labelled COCO and the varied sets: >-
  pfrpn 0.1.0's default model, which was trained partly on ImageNet (Deng et al., non-commercial research terms).
  This model started from none of its weights and saw no ImageNet image.
COCO: Lin et al., cocodataset.org. The labels are CC BY 4.0; the photographs remain their owners'
PASCAL VOC 2007: Everingham et al. No licence is stated; the photographs remain their owners', under Flickr's terms
The varied sets, labelled by their publishers, whose rights to the images were not checked:
  aerial_palms: https://universe.roboflow.com/freya-knox-t2gms/tree-counting-rjnc9, MIT
  american_football: https://universe.roboflow.com/dylan-steinkruger-kxobs/ballgame3, CC BY 4.0
  barcodes: https://universe.roboflow.com/tafila-technichal-university/seg-barcode/dataset/1, CC BY 4.0
  bone_fracture_xray: https://universe.roboflow.com/science-research/science-research-2022:-bone-fracture-detection, CC BY 4.0
  brain_mri_tumours: https://universe.roboflow.com/aishascreations/brain-tumor-detection-iqxe2, CC BY 4.0
  cacao_pods: https://universe.roboflow.com/facial-skin/cacao-diseases-and-pests-attack-edwrh, CC BY 4.0
  climbing_holds: https://universe.roboflow.com/aiclimbing/hold-detector/dataset/13, CC BY 4.0
  constellations: https://universe.roboflow.com/ws-qwbuh/constellation-dsphi, CC BY 4.0
  crop_seedlings: https://universe.roboflow.com/ashutosh-bhardwaj/crop-vs-weed-seg, CC BY 4.0
  dental_instruments: https://universe.roboflow.com/ia-dental-workspasce/instrumentos_dentales, CC BY 4.0
  dev_boards: https://universe.roboflow.com/donguyenanhtuan/32-fzmxa, CC BY 4.0
  embryos: https://universe.roboflow.com/microfluidics-image-classification/embryos-id04u, CC BY 4.0
  facade_windows: https://github.com/a-hwang/building-facade-segmentation, CC BY 4.0
  fire_smoke: https://universe.roboflow.com/fire-smoke-od/small-fire-smoke-od-dataset, CC BY 4.0
  garment_defects: https://universe.roboflow.com/mrkbil-projects/fabric-defect-dataset, CC BY 4.0
  green_tomatoes: https://universe.roboflow.com/pa-iwi1f/image-annotation-hbj5k, CC BY 4.0
  ground_radar: https://github.com/aiiseverything/P-GPR-Dataset, CC BY 4.0
  log_ends: https://universe.roboflow.com/nanomatrix/wood-log-counting, CC BY 4.0
  lunch_trays: https://universe.roboflow.com/charladinna-bbx/deteksi_mbg, CC BY 4.0
  metal_print_pores: https://github.com/joc117/RO009_Optimising-LPBF-Metal-Additive-Manufacturing-with-AI-based-defect-detection, CC BY 4.0
  pcb_components: https://universe.roboflow.com/spudzy-y0jgr/smd-components-grhiz/dataset/1, CC BY 4.0
  receipt_fields: https://universe.roboflow.com/minorproject-f1efr/invoiceocr-xrxxd, MIT
  rice_pests: https://universe.roboflow.com/rice-plant-pest-detection/rice-plant-pest-detection-5r6r7, CC BY 4.0
  road_signs: https://universe.roboflow.com/object-detection/road-signs-6ih4y, CC BY 4.0
  rubbish_bins: https://universe.roboflow.com/project-shb1t/-111-ehcfr, CC BY 4.0
  rubik_stickers: https://universe.roboflow.com/psst/mofang-i7ha2/dataset/3, CC BY 4.0
  ships: https://universe.roboflow.com/creator2004/ships-dataset-labeling-jkbpj, CC BY 4.0
  snack_packs: https://universe.roboflow.com/productclassification/productcounting-2u5n7, CC BY 4.0
  strawberry_rows: https://universe.roboflow.com/strawberry-detect/straw-detect-um7ho, CC BY 4.0
  street_litter: https://universe.roboflow.com/divya-lzcld/taco-mqclx/dataset/3, CC BY 4.0
  teeth_photos: https://universe.roboflow.com/duong-duc-cuong/cavity-n3ioq, CC BY 4.0
  tomato_leaf_lesions: https://universe.roboflow.com/sylhet-agricultural-university/tomato-leaf-diseases-detect, Public Domain
  vegetables: https://universe.roboflow.com/fyp-j7cpt/grocery3, CC BY 4.0
