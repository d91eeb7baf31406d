"""Images in folders named by class."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import is_image_file

from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.data.images import is_hidden, read_upright, to_channels

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def image_folder(
    path: str | Path,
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

    Example:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> from hint_lightning import image_folder
        >>> Path("pets/cat").mkdir(parents=True)
        >>> Image.new("RGB", (40, 30)).save("pets/cat/first.png")
        >>> pets = image_folder("pets", 16)
        >>> image, label = pets[0]
        >>> image.shape, pets.classes[label]
        (torch.Size([3, 16, 16]), 'cat')
    """
    path = Path(path)
    found = sorted(p.name for p in path.iterdir() if p.is_dir() and not is_hidden(p, path)) if path.is_dir() else []
    if not found:
        raise ConfigurationError(f"{path} must be a folder that holds one folder of images per class.")
    names = _in_label_order(classes) if classes else found
    if strays := sorted(set(found) - set(names)):
        raise ConfigurationError(f"{path} has classes that the training set lacks: {listing(strays)}.")
    steps = [transforms.Resize(size), transforms.CenterCrop(size)]
    if augment:
        steps += [transforms.RandomCrop(size, size // 10, padding_mode="reflect"), transforms.RandomHorizontalFlip()]
    images = _Folder(path, names, transforms.Compose([*steps, to_channels, transforms.Normalize(mean, std)]))
    if not len(images):
        raise ConfigurationError(f"Found no images in the class folders of {path}.")
    return images


def _in_label_order(classes: Sequence[str] | Mapping[str, int]) -> list[str]:
    """Take a list as it is, and a ``class_to_idx`` by its labels."""
    if isinstance(classes, Mapping) and set(classes.values()) == set(range(len(classes))):
        return [name for name, _ in sorted(classes.items(), key=lambda item: item[1])]
    if isinstance(classes, str | Mapping | set | frozenset):
        raise ConfigurationError(f"classes must list the class names in label order; got {classes!r:.80}.")
    return list(classes)


class _Folder(ImageFolder):
    def __init__(self, path: Path, names: list[str], transform: transforms.Compose) -> None:
        self._names = names

        def is_image(file: str) -> bool:
            return is_image_file(file) and not is_hidden(Path(file), path)

        super().__init__(path, transform, loader=read_upright, is_valid_file=is_image, allow_empty=True)

    def find_classes(self, directory: str | Path) -> tuple[list[str], dict[str, int]]:
        return self._names, {name: label for label, name in enumerate(self._names)}
