import re

import numpy as np
import pytest
import torch
from PIL import Image

from hint_lightning import ConfigurationError, HintWarning
from hint_lightning.bottleneck import ConceptImages

CLEAN = "image,label,veil,ring\na.png,benign,1,0\nb.png,malignant,,1\nc.png,,0,1\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "images" / "deeper").mkdir(parents=True)
    Image.new("RGB", (9, 7), (255, 0, 0)).save(tmp_path / "images" / "a.png")
    Image.new("L", (8, 8), 255).save(tmp_path / "images" / "b.png")
    Image.fromarray(np.full((8, 8), 32768, np.uint16)).save(tmp_path / "images" / "deeper" / "c.png")

    def read(text, **options):
        (tmp_path / "labels.csv").write_bytes(text.encode())
        return ConceptImages(tmp_path / "images", tmp_path / "labels.csv", size=4, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("1", "1,0"),
        CLEAN.replace(",", "\t").replace(".png", ""),
        CLEAN.replace(",", " , ").replace("image", "File Name").replace("a.png", "A.PNG"),
        "Lesions of March,,,\n\n" + CLEAN + ",,,\n",
        CLEAN.replace("1", "Yes").replace("0", "no").replace(",,", ",NA,"),
        CLEAN.replace("c.png", "images\\deeper\\c.png") + "a.png,benign,1,0\n",
    ],
)
def test_tables_as_people_save_them(read, text):
    data = read(text)
    assert (data.concepts, data.classes) == (["veil", "ring"], ["benign", "malignant"])
    items = torch.utils.data.default_collate(list(data))
    assert items["label"].tolist() == [0, 1, -1]
    assert items["concepts"].nan_to_num(9).tolist() == [[1, 0], [9, 1], [0, 1]]
    expected = torch.tensor([[1.0, -1, -1], [1, 1, 1], [0, 0, 0]])
    torch.testing.assert_close(items["image"].mean((2, 3)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("z.png,benign,1,0", "there is no image 'z.png'"),
        ("a.png,benign,0,0", "other labels on line 2"),
        ("a.png,benign,-1,0", "'veil' is '-1'"),
        ("a.png,benign,1,0,1", "5 cells"),
        (",benign,1,0", "names no image"),
    ],
)
def test_bad_rows_are_named(read, row, message):
    with pytest.raises(ConfigurationError, match=f"line 5: .*{message}"):
        read(CLEAN + row)
    with pytest.warns(HintWarning, match="line 5"):
        assert len(read(CLEAN + row, skip_bad_rows=True)) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (CLEAN.replace("label", "kind"), "label_column="),
        (CLEAN.replace("ring", "veil"), "more than once"),
    ],
)
def test_bad_tables_name_their_cause(read, text, message):
    with pytest.raises(ConfigurationError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("yes", "no", "values"),
    [("1", "-1", {"-1": 0}), ("irregular", "absent", {"irregular": 1}), ("1", "", {"": 0}), ("yes", "-", {"-": 0})],
)
def test_a_concept_is_never_left_with_one_answer(read, yes, no, values):
    text = f"image,label,veil\na.png,-1,{no}\nb.png,1,{yes}\nc.png,1,{no}\n"
    advice = re.escape(f"values={dict.fromkeys(values, 0)}")
    for options in ({}, {"missing": list(values)}, {"skip_bad_rows": True}):
        with pytest.raises(ConfigurationError, match=f"both yes and no: 'veil'.*{advice}"):
            read(text, **options)
    data = read(text, values=values)
    assert [item["concepts"].item() for item in data] == [0, 1, 0]
    assert data.classes == ["-1", "1"]
    assert sum(item["concepts"].isnan().item() for item in read(text, values=dict.fromkeys(values))) in (1, 2)


def test_a_third_answer_can_be_unknown(read):
    text = "image,label,veil\na.png,x,1\nb.png,x,0\nc.png,y,-1\n"
    for options in ({"missing": ["-1"]}, {"values": {-1.0: None}}):
        assert [item["concepts"].nan_to_num(9).item() for item in read(text, **options)] == [1, 0, 9]
    with pytest.raises(ConfigurationError, match="values must give each word 0 to 1"):
        read(text, values={"-1": 2})


def test_classes_go_by_their_labels_and_not_by_a_mappings_order(read):
    assert read(CLEAN, classes={"benign": 1, "malignant": 0})[0]["label"] == 1


def test_masks_are_found_by_concept_and_name(read, tmp_path):
    (tmp_path / "masks" / "Ring").mkdir(parents=True)
    Image.fromarray(np.repeat([[1, 1, 0, 0]], 4, 0).astype(np.uint8)).save(tmp_path / "masks" / "Ring" / "b.png")
    assert [item["masks"].sum((1, 2)).tolist() for item in read(CLEAN, masks=tmp_path / "masks")] == [
        [0, 0],
        [0, 8],
        [0, 0],
    ]
