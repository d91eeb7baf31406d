"""Every reader of images gives the picture that a viewer shows."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from hint_lightning import ConfigurationError
from hint_lightning.bottleneck import ConceptImages
from hint_lightning.data.folders import image_folder
from hint_lightning.min_entropy import RegionDataset

PIXELS = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
DEEP = np.random.default_rng(1).integers(4096, size=(8, 8), dtype=np.uint16)  # a 12-bit sensor in a 16-bit file
AS_STORED = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).T,
    8: lambda upright: np.rot90(upright, -1),
}


def save(path, upright, orientation=1, *, tag=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation if tag else 1
    Image.fromarray(np.ascontiguousarray(AS_STORED[orientation](upright))).save(path, exif=exif)
    return path


def by_class(folder):
    return [image for image, _ in image_folder(folder, 8, mean=(0, 0, 0), std=(1, 1, 1))]


def by_table(folder, **options):
    (folder / "labels.csv").write_text("image,label,veil\na,x,1\n")
    return ConceptImages(folder, folder / "labels.csv", size=8, **options)


READERS = pytest.mark.parametrize("read", [by_class, lambda folder: [(by_table(folder)[0]["image"] + 1) / 2]])


def assert_shows(images, grey):
    expected = torch.tensor(grey / np.iinfo(grey.dtype).max).float().expand(1, 3, -1, -1)
    torch.testing.assert_close(torch.stack(images), expected, atol=1e-6, rtol=0)


@READERS
@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("pixels", [PIXELS, DEEP], ids=["8 bits", "16 bits"])
def test_every_orientation_and_depth(tmp_path, read, suffix, pixels):
    for orientation in AS_STORED:
        save(tmp_path / "x" / f"a.{suffix}", pixels, orientation)
        assert_shows(read(tmp_path), pixels)


@READERS
def test_a_16_bit_pgm_file(tmp_path, read):
    (tmp_path / "x").mkdir()
    (tmp_path / "x" / "a.pgm").write_bytes(b"P5 8 8 65535\n" + DEEP.astype(">u2").tobytes())
    assert_shows(read(tmp_path), DEEP)


@READERS
def test_hidden_copies_are_skipped_below_a_folder_that_may_be_hidden_itself(tmp_path, read):
    folder = tmp_path / ".cache"
    save(folder / "x" / "a.png", PIXELS)
    for copy in ["__MACOSX/x/a.png", "x/__MACOSX/a.png", "x/.ipynb_checkpoints/a.png", ".trash/a.png", "x/._a.png"]:
        save(folder / copy, 255 - PIXELS)
    assert_shows(read(folder), PIXELS)


@READERS
def test_a_bad_file_is_named(tmp_path, read):
    path = save(tmp_path / "x" / "a.tif", PIXELS.astype(np.float32))
    with pytest.raises(ConfigurationError, match=r"a\.tif has 32-bit pixels"):
        read(tmp_path)
    path.write_text("no image")
    with pytest.raises(ConfigurationError, match=r"a\.tif cannot be read as an image"):
        read(tmp_path)


def test_16_bit_images_can_be_augmented(tmp_path):
    save(tmp_path / "x" / "a.png", np.full((30, 40), 13107, np.uint16))
    image, _ = image_folder(tmp_path, 20, augment=True, mean=(0, 0, 0), std=(1, 1, 1))[0]
    torch.testing.assert_close(image, torch.full((3, 20, 20), 0.2))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn", ["upright", "as stored", "as stored and tagged"])
def test_a_mask_stays_on_its_image(tmp_path, orientation, drawn):
    wide = np.zeros((8, 16), np.uint8)
    wide[:2, :8] = 255
    save(tmp_path / "images" / "a.png", wide, orientation)
    save(tmp_path / "masks" / "veil" / "a.png", wide, 1 if drawn == "upright" else orientation, tag="tagged" in drawn)
    item = by_table(tmp_path / "images", masks=tmp_path / "masks")[0]
    assert item["masks"][0].tolist() == (item["image"][0] > 0).tolist() == (wide[:, ::2] > 0).tolist()


@pytest.mark.parametrize("orientation", [3, 5, 6, 7, 8])
@pytest.mark.parametrize("pixels", [PIXELS, DEEP], ids=["8 bits", "16 bits"])
def test_regions_keep_the_frame_of_their_boxes(tmp_path, orientation, pixels):
    upright, stored = pixels[:6], AS_STORED[orientation](pixels[:6]).copy()
    with Image.open(save(tmp_path / "a.png", upright, orientation)) as image:
        assert_shows([RegionDataset([(image, 0, torch.tensor([[0, 0, 2, 2]]))])[0]["image"]], stored)
        for frame in (stored, upright) if orientation > 4 else (stored,):
            size = {"height": str(frame.shape[0]), "width": str(frame.shape[1])}
            assert_shows([RegionDataset([(image, {"annotation": {"size": size}})])[0]["image"]], frame)
