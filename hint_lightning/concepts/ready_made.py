"""The hierarchies of well-known data sets, with the classes in torchvision's label order."""

import json
from importlib.resources import files

from hint_lightning.core.errors import check_choice

CIFAR10 = {
    "animal": {
        "mammal": {"carnivore": ["cat", "dog"], "hoofed mammal": ["deer", "horse"]},
        "bird": [],
        "frog": [],
    },
    "vehicle": {"road vehicle": ["automobile", "truck"], "airplane": [], "ship": []},
}

# The groups that list classes are the data set's 20 superclasses (Krizhevsky, 2009). Those above them are ours.
CIFAR100 = {
    "animal": {
        "vertebrate": {
            "mammal": {
                "aquatic mammals": ["beaver", "dolphin", "otter", "seal", "whale"],
                "large carnivores": ["bear", "leopard", "lion", "tiger", "wolf"],
                "large omnivores and herbivores": ["camel", "cattle", "chimpanzee", "elephant", "kangaroo"],
                "medium mammals": ["fox", "porcupine", "possum", "raccoon", "skunk"],
                "small mammals": ["hamster", "mouse", "rabbit", "shrew", "squirrel"],
            },
            "fish": ["aquarium_fish", "flatfish", "ray", "shark", "trout"],
            "reptiles": ["crocodile", "dinosaur", "lizard", "snake", "turtle"],
        },
        "invertebrate": {
            "insects": ["bee", "beetle", "butterfly", "caterpillar", "cockroach"],
            "non-insect invertebrates": ["crab", "lobster", "snail", "spider", "worm"],
        },
    },
    "people": ["baby", "boy", "girl", "man", "woman"],
    "plant": {
        "flowers": ["orchid", "poppy", "rose", "sunflower", "tulip"],
        "fruit and vegetables": ["apple", "mushroom", "orange", "pear", "sweet_pepper"],
        "trees": ["maple_tree", "oak_tree", "palm_tree", "pine_tree", "willow_tree"],
    },
    "artifact": {
        "household object": {
            "food containers": ["bottle", "bowl", "can", "cup", "plate"],
            "household electrical devices": ["clock", "keyboard", "lamp", "telephone", "television"],
            "household furniture": ["bed", "chair", "couch", "table", "wardrobe"],
        },
        "vehicle": {
            "vehicles 1": ["bicycle", "bus", "motorcycle", "pickup_truck", "train"],
            "vehicles 2": ["lawn_mower", "rocket", "streetcar", "tank", "tractor"],
        },
        "large man-made outdoor things": ["bridge", "castle", "house", "road", "skyscraper"],
    },
    "large natural outdoor scenes": ["cloud", "forest", "mountain", "plain", "sea"],
}

FASHION_MNIST = {
    "clothing": {"upper body": ["T-shirt/top", "Pullover", "Coat", "Shirt"], "Trouser": [], "Dress": []},
    "footwear": ["Sandal", "Sneaker", "Ankle boot"],
    "Bag": [],
}
FASHION_MNIST_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip

VOC = {
    "animal": {"pet": ["cat", "dog"], "farm animal": ["cow", "horse", "sheep"], "bird": []},
    "vehicle": {
        "two-wheeled vehicle": ["bicycle", "motorbike"],
        "four-wheeled vehicle": ["bus", "car"],
        "aeroplane": [],
        "boat": [],
        "train": [],
    },
    "indoor": {"furniture": ["chair", "diningtable", "sofa"], "bottle": [], "pottedplant": [], "tvmonitor": []},
    "person": [],
}

# Other words that copies of these data sets, and tutorials on them, use for a class.
SYNONYMS = {
    "__background__": ("bg",),
    "aeroplane": ("airplane", "plane"),
    "airplane": ("aeroplane", "plane"),
    "automobile": ("car",),
    "bicycle": ("bike",),
    "diningtable": ("table",),
    "keyboard": ("computer keyboard",),
    "motorbike": ("motorcycle",),
    "pottedplant": ("plant",),
    "sofa": ("couch",),
    "T-shirt/top": ("T-shirt", "top"),
    "tvmonitor": ("tv", "monitor"),
}

_FASTAI_SUBSETS = {
    "imagenette": "n01440764 n02102040 n02979186 n03000684 n03028079 n03394916 n03417042 n03425413 n03445777 n03888257",
    "imagewoof": "n02086240 n02087394 n02088364 n02089973 n02093754 n02096294 n02099601 n02105641 n02111889 n02115641",
}
IMAGENET_SUBSETS = ("imagenette", "imagewoof", "imagenet_a", "imagenet_r", "mini_imagenet")


def subset_ids(subset: str) -> list[str]:
    """List the WordNet ids of a subset of ImageNet, sorted as ``ImageFolder`` labels them."""
    name = str(subset).lower().replace("-", "_")
    check_choice("subset", name, IMAGENET_SUBSETS)
    if name in _FASTAI_SUBSETS:
        return _FASTAI_SUBSETS[name].split()
    return json.loads(files(__package__).joinpath("data/imagenet_subsets.json").read_bytes())[name]
