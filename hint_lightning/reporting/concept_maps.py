"""Draw concept maps on a user's own images."""

from collections.abc import Mapping

from PIL import Image
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.colours import natural_colours
from hint_lightning.reporting.drawing import image_grid, overlay, to_image

_SIDE = 128


def draw_concept_maps(images: Tensor, maps: Mapping[str, Tensor], *, title: str = "Concept maps") -> Image.Image:
    """Draw images in their natural colours, and under them a row for each set of maps.

    A map darkens its image where it is low. An outline runs where it crosses 0.5.

    Args:
        images: ``(images, channels, height, width)``, as the model takes them.
        maps: For each row's label, ``(images, h, w)`` values in [0, 1], as `LayerResult.concept_maps` gives them.
        title: Stands above the picture.

    Example:
        >>> from hint_lightning import draw_concept_maps, explain
        >>> from hint_lightning.synthetic import toy
        >>> model = toy.network()
        >>> result = explain(model, toy.loader(), layers="colours", progress=False).result
        >>> images = next(iter(toy.loader(4)))[0]
        >>> maps = {colour: result.concept_maps(model, images, colour) for colour in ("red", "blue")}
        >>> draw_concept_maps(images, maps).save("colours.png")
    """
    if images.ndim != 4 or not len(images):
        raise ConfigurationError(
            f"images must be (images, channels, height, width), with at least one image; got {tuple(images.shape)}."
        )
    plain = [to_image(pixels, _SIDE) for pixels in natural_colours(images.detach())]
    rows = [plain]
    for label, values in maps.items():
        if values.ndim != 3 or len(values) != len(images):
            raise ConfigurationError(
                f"The maps of {label!r} must be ({len(images)}, h, w), one for each image; got {tuple(values.shape)}."
            )
        rows.append([overlay(image, one) for image, one in zip(plain, values.detach(), strict=True)])
    return image_grid(rows, title=title, row_labels=["image", *map(str, maps)])
