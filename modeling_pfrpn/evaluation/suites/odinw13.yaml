# The 13 sets of ODinW, with the splits that GLIP scores: as downloaded, or under MMDetection's names.
_folders: [., data/odinw]
_paper:
  mean:
    0: {AR100: 76.5, AR300: 78.6, AR900: 79.8, ARs: 45.4, ARm: 71.9, ARl: 85.8}
AerialMaritimeDrone: {test: {path: "AerialMaritimeDrone/large/valid/annotations{,_without_background}.json"}}
Aquarium: {test: {path: "Aquarium/Aquarium Combined.v2-raw-1024.coco/valid/annotations{,_without_background}.json"}}
CottontailRabbits: {test: {path: "CottontailRabbits/valid/annotations{,_without_background}.json"}}
EgoHands: {test: {path: "EgoHands/generic/valid/annotations{,_without_background}.json"}}
NorthAmericaMushrooms: {test: {path: "NorthAmericaMushrooms/North American Mushrooms.v1-416x416.coco/valid/annotations{,_without_background}.json"}}
Packages: {test: {path: "Packages/Raw/valid/annotations{,_without_background}.json"}}
PascalVOC: {test: {path: "PascalVOC/valid/annotations{,_without_background}.json"}}
pistols: {test: {path: "pistols/export/val_annotations{,_without_background}.json"}}
pothole: {test: {path: "pothole/valid/annotations{,_without_background}.json"}}
Raccoon: {test: {path: "Raccoon/Raccoon.v2-raw.coco/valid/annotations{,_without_background}.json"}}
ShellfishOpenImages: {test: {path: "ShellfishOpenImages/raw/valid/annotations{,_without_background}.json"}}
thermalDogsAndPeople: {test: {path: "thermalDogsAndPeople/valid/annotations{,_without_background}.json"}}
VehiclesOpenImages: {test: {path: "VehiclesOpenImages/416x416/valid/annotations{,_without_background}.json"}}
