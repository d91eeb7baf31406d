"""Images in folders named by class."""

from collections.abc import Sequence
from pathlib import Path

from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import is_image_file

from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.images import is_hidden, read_upright, to_channels

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def image_folder(
    path: Path,
    size: int,
    *,
    classes: Sequence[str] | None = None,
    augment: bool = False,
    mean: Sequence[float] = MEAN,
    std: Sequence[float] = STD,
) -> ImageFolder:
    """Read ``path/<class>/<image>`` as upright, normalised squares. Hidden files and folders are skipped.

    Args:
        path: The folder.
        size: The squares' side.
        classes: The names in label order, where the folder may lack some; by default its own, sorted.
        augment: Shift and flip at random.
        mean: For each channel; by default ImageNet's.
        std: Likewise.
    """
    found = sorted(p.name for p in path.iterdir() if p.is_dir() and not is_hidden(p, path)) if path.is_dir() else []
    if not found:
        raise ConfigurationError(f"{path} must be a folder that holds one folder of images per class.")
    names = list(classes or found)
    if strays := sorted(set(found) - set(names)):
        raise ConfigurationError(f"{path} has classes that the training set lacks: {listing(strays)}.")
    steps = [transforms.Resize(size), transforms.CenterCrop(size)]
    if augment:
        steps += [transforms.RandomCrop(size, size // 10, padding_mode="reflect"), transforms.RandomHorizontalFlip()]
    images = _Folder(path, names, transforms.Compose([*steps, to_channels, transforms.Normalize(mean, std)]))
    if not len(images):
        raise ConfigurationError(f"Found no images in the class folders of {path}.")
    return images


class _Folder(ImageFolder):
    def __init__(self, path: Path, names: list[str], transform: transforms.Compose) -> None:
        self._names = names

        def is_image(file: str) -> bool:
            return is_image_file(file) and not is_hidden(Path(file), path)

        super().__init__(path, transform, loader=read_upright, is_valid_file=is_image, allow_empty=True)

    def find_classes(self, directory: str | Path) -> tuple[list[str], dict[str, int]]:
        return self._names, {name: label for label, name in enumerate(self._names)}
