import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import VOCDetection
from torchvision.transforms import v2

from hint_lightning.callbacks.min_entropy import RegionEntropyCallback
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.min_entropy import VOC_CLASSES, RegionDataset, SegmentProposals, collate_regions
from hint_lightning.synthetic.scenes import PatternScenes

BOX = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
DOG = f"<name>dog</name>{BOX.format(3, 5, 20, 30)}"


def first_item(folder, *objects, encoding="utf-8", **options):
    body = "".join(f"<object>{text}</object>" for text in objects)
    text = f"<annotation><filename>0.jpg</filename>{body}</annotation>"
    (folder / "VOCdevkit/VOC2007/Annotations/0.xml").write_text(text, encoding=encoding)
    return RegionDataset(VOCDetection(folder, "2007", "val"), **options)[0]


def test_voc_gives_back_what_was_drawn(voc_folder):
    dataset = RegionDataset(VOCDetection(voc_folder, "2007", "val"))
    for item, scene in zip(dataset, PatternScenes(10, multilabel=True), strict=True):
        assert item["label"].tolist() == scene["label"].tolist() + [0] * 16
        assert item["boxes"].tolist() == scene["boxes"].tolist()
        assert item["box_labels"].tolist() == scene["box_labels"].tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        DOG,
        f"{DOG}<difficult/>",
        f"\r\n\t<name> dog </name>\r\n{BOX.format('3.0', ' 5 ', '20.2', '3e1')}",
        f"{DOG}<part><name>head</name>{BOX.format(3, 5, 9, 9)}</part>",
    ],
)
def test_annotations_as_tools_write_them(voc_folder, text, encoding):
    item = first_item(voc_folder, text, encoding=encoding)
    assert [item[key].tolist() for key in ("boxes", "box_labels", "difficult")] == [[[2, 4, 20, 30]], [11], [False]]


def test_own_classes_difficult_objects_and_overhang(voc_folder):
    text = f"<name>yak</name><difficult>1</difficult>{BOX.format(0, 0, 60, 30)}"
    item = first_item(voc_folder, text, DOG, DOG, classes=["dog", "cat", "yak"])
    assert (item["label"].tolist(), item["difficult"].tolist()) == ([1, 0, 1], [True, False, False])
    assert item["boxes"][0].tolist() == [0, 0, 48, 30]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DOG.replace("dog", "Dog"), "Unknown class 'Dog'. Nearest names: 'dog'"),
        (f"<name>dog</name>{BOX.format(60, 5, 70, 30)}", "no area on the 48x48 image"),
        (f"<name>dog</name>{BOX.format(20, 5, 3, 30)}", "no area"),
        (f"<name>dog</name>{BOX.format('3,5', 5, 20, 30)}", "cannot be read.*3,5"),
        ("<name>dog</name>", "cannot be read.*bndbox"),
    ],
)
def test_bad_annotations_name_their_image(voc_folder, text, message):
    with pytest.raises(ConfigurationError, match=f"0.jpg.*{message}"):
        first_item(voc_folder, text)


def test_proposals_are_found_once_and_follow_the_transform(voc_folder):
    sizes = []

    def proposals(image):
        sizes.append(tuple(image.shape))
        return torch.tensor([[0, 0, 12, 24]])

    first_item(voc_folder, DOG)
    transform = v2.Compose([v2.Resize((24, 96)), v2.RandomHorizontalFlip(1)])
    dataset = RegionDataset(VOCDetection(voc_folder, "2007", "val"), proposals=proposals, transform=transform)
    for item in (dataset[0], dataset[0]):
        assert (item["proposals"].tolist(), item["boxes"].tolist()) == ([[72, 0, 96, 12]], [[56, 2, 92, 15]])
    assert sizes == [(3, 48, 48)]


def test_plain_pairs_of_any_colour_mode():
    item = RegionDataset([(Image.new("L", (30, 20), 255), 3)])[0]
    assert torch.equal(item["image"], torch.ones(3, 20, 30))
    assert (item.keys(), item["label"]) == ({"image", "label", "proposals"}, 3)


@pytest.mark.parametrize(("extra", "boxes"), [(torch.tensor([1, 2, 5, 6]), [[2, 4, 10, 12]]), ("a.jpg", None)])
def test_boxes_after_the_label_are_kept(extra, boxes):
    item = RegionDataset([(torch.rand(3, 8, 8), 0, extra)], transform=v2.Resize(16))[0]
    assert (item["boxes"].tolist() if "boxes" in item else None) == boxes


def test_items_of_another_form_are_refused():
    with pytest.raises(ConfigurationError, match="got a dict with keys 'img', 'y'"):
        RegionDataset([{"img": torch.rand(3, 8, 8), "y": 0}])[0]


@pytest.mark.parametrize("collate", [None, collate_regions])
def test_unwrapped_voc_is_told_to_use_the_wrapper(voc_folder, build, trainer, collate):
    dataset = VOCDetection(voc_folder, "2007", "val", transform=transforms.ToTensor())
    with pytest.raises(ConfigurationError, match="Wrap the data set in RegionDataset"):
        trainer().fit(build(VOC_CLASSES), DataLoader(dataset, collate_fn=collate))


def test_a_transform_of_images_alone_is_refused():
    with pytest.raises(ConfigurationError, match=r"transforms\.v2"):
        RegionDataset([(torch.rand(3, 8, 8), 0)], transform=transforms.Compose([transforms.Resize(4)]))[0]


def test_images_of_different_sizes_cannot_share_a_batch(voc_folder):
    dataset = RegionDataset(VOCDetection(voc_folder, "2007", "val"))
    with pytest.raises(ConfigurationError, match="Resize them, or use batch_size=1"):
        collate_regions([dataset[0], dataset[1]])


@pytest.mark.parametrize(("batch_size", "transform"), [(1, None), (4, v2.RandomResizedCrop(32))])
def test_voc_trains_and_is_measured(voc_folder, build, trainer, batch_size, transform):
    dataset = RegionDataset(VOCDetection(voc_folder, "2007", "val"), proposals=SegmentProposals(), transform=transform)
    loader, callback = DataLoader(dataset, batch_size, collate_fn=collate_regions), RegionEntropyCallback(strict=True)
    trainer(callback).fit(build(VOC_CLASSES), loader, loader)
    result = callback.history[-1].result
    assert result.per_class["images"].sum() == 12
    assert 0 <= result.metrics["map_50"] <= 1
    assert result.metrics["corloc_best_proposal"] > 0.5
    assert all(picture.draw().width > 100 for picture in callback.report(callback.history[-1]).pictures.values())


def test_class_names_follow_the_sources_table():
    class Source(list):
        class_to_idx = {"heron": 1, "otter": 0}  # noqa: RUF012

    assert RegionDataset(Source()).classes == ["otter", "heron"]
