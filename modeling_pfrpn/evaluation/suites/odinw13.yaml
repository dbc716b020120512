# The 13 sets of ODinW, as GLIP and MMDetection lay them out and with the splits that they score.
AerialMaritimeDrone: {test: {path: "AerialMaritimeDrone/large/valid/annotations_without_background.json"}}
Aquarium: {test: {path: "Aquarium/Aquarium Combined.v2-raw-1024.coco/valid/annotations_without_background.json"}}
CottontailRabbits: {test: {path: "CottontailRabbits/valid/annotations_without_background.json"}}
EgoHands: {test: {path: "EgoHands/generic/valid/annotations_without_background.json"}}
NorthAmericaMushrooms: {test: {path: "NorthAmericaMushrooms/North American Mushrooms.v1-416x416.coco/valid/annotations_without_background.json"}}
Packages: {test: {path: "Packages/Raw/valid/annotations_without_background.json"}}
PascalVOC: {test: {path: "PascalVOC/valid/annotations_without_background.json"}}
pistols: {test: {path: "pistols/export/val_annotations_without_background.json"}}
pothole: {test: {path: "pothole/valid/annotations_without_background.json"}}
Raccoon: {test: {path: "Raccoon/Raccoon.v2-raw.coco/valid/annotations_without_background.json"}}
ShellfishOpenImages: {test: {path: "ShellfishOpenImages/raw/valid/annotations_without_background.json"}}
thermalDogsAndPeople: {test: {path: "thermalDogsAndPeople/valid/annotations_without_background.json"}}
VehiclesOpenImages: {test: {path: "VehiclesOpenImages/416x416/valid/annotations_without_background.json"}}
