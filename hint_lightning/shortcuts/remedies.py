"""Take a suspect's part out of its class's images, and put it into any image."""

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.colours import resize
from hint_lightning.data.editing import cover, paste, squares
from hint_lightning.data.selection import Indices
from hint_lightning.shortcuts.colours import Colours
from hint_lightning.shortcuts.matching import Mark, colour_scale, small_pictures
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import KeptImages
from hint_lightning.shortcuts.reliance import measure_reliance
from hint_lightning.shortcuts.result import Suspect
from hint_lightning.shortcuts.trials import full_size, has_background, on_backgrounds, with_margin

_AT_ONCE = 64  # images to search for a mark
_LARGEST_RATIO = 1.7  # between the spreads of two sets of images in the same units
_PLACES = 64  # for a moving mark that the loader's images lack
# The shares of a training batch that get the part, that get its place covered, and that get another background.
_PASTED = 0.2
_COVERED = 0.6
_SWAPPED = 0.9
_TINTED = 0.3  # the share that gets a colour cast


class Remedy:
    """Edits that make one suspect's part say nothing of the class.

    Args:
        suspect: The class and its part.
        passes: The model before the repair.
        kept: The images to tune on; those of the class supply the part.
        random: Chooses among them.
    """

    def __init__(self, suspect: Suspect, passes: Passes, kept: KeptImages, random: np.random.Generator) -> None:
        if suspect.mark is not None and not suspect.mark.pixels.numel():
            raise ConfigurationError(
                f'The mark of {suspect.name!r} was not stored, as that run had show_images="nowhere". '
                f"Get the suspects from find_shortcuts."
            )
        self.suspect = suspect
        self._passes = passes
        self._kept = kept
        self._random = random

    @property
    def is_frame(self) -> bool:
        """Whether the part is a mark that takes up most of the image's border."""
        if (mark := self.suspect.mark) is None:
            return False
        border = torch.cat([mark.mask[[0, -1]].flatten(), mark.mask[:, [0, -1]].flatten()])
        return bool(border.float().mean() > 0.5)

    def without(self, images: KeptImages, rows: Indices) -> Tensor:
        """Those images of the class, without the part."""
        raise NotImplementedError

    def with_part(self, pictures: Tensor, objects: Tensor) -> Tensor:
        """Any pictures, with the part."""
        raise NotImplementedError

    def mixed(self, pictures: Tensor, objects: Tensor) -> Tensor:
        """A training batch in which every class has the part equally often."""
        raise NotImplementedError

    def _some(self, share: float, count: int) -> Tensor:
        """A random share of the indices below ``count``."""
        return from_host(self._random.permutation(count)[: round(share * count)], self._passes.device)


class PatchRemedy(Remedy):
    """For a recurring mark, or for the square that each image relies on most."""

    def __init__(self, suspect: Suspect, passes: Passes, kept: KeptImages, random: np.random.Generator) -> None:
        super().__init__(suspect, passes, kept, random)
        if suspect.mark is not None:
            _check_units(suspect.mark, kept.pictures)
        rows = np.flatnonzero(kept.labels == suspect.label)
        pictures, _ = kept.take(rows)
        masks = self._locate(kept, rows)
        has_it = masks.flatten(1).any(1)
        self._donors = pictures[has_it]
        self._donor_masks = masks[has_it]
        if suspect.mark is not None and not len(self._donors):  # a clean loader
            size = pictures.shape[2:]
            pixels, masks = suspect.mark.copies(_PLACES, random)
            self._donors = resize(cover(pixels, ~masks), size).to(passes.device)
            self._donor_masks = full_size(masks, size).to(passes.device)

    def without(self, images: KeptImages, rows: Indices) -> Tensor:
        pictures, _ = images.take(rows)
        return cover(pictures, with_margin(self._locate(images, rows), self.suspect.mark))

    def with_part(self, pictures: Tensor, objects: Tensor) -> Tensor:
        return paste(pictures, *self._random_donors(len(pictures)))

    def mixed(self, pictures: Tensor, objects: Tensor) -> Tensor:
        """Other classes are covered too, or the smooth spot would become the next shortcut."""
        covered = self._some(_COVERED, len(pictures))
        pasted = self._some(_PASTED, len(pictures))
        _, masks = self._random_donors(len(covered))
        holes = with_margin(masks, self.suspect.mark)
        pictures = pictures.index_copy(0, covered, cover(pictures[covered], holes))
        donors, masks = self._random_donors(len(pasted))
        return pictures.index_copy(0, pasted, paste(pictures[pasted], donors, masks))

    def _random_donors(self, count: int) -> tuple[Tensor, Tensor]:
        """So many pictures that have the part, and its masks in them."""
        rows = from_host(self._random.integers(len(self._donors), size=count), self._passes.device)
        return self._donors[rows], self._donor_masks[rows]

    def _locate(self, images: KeptImages, rows: Indices) -> Tensor:
        """The part's ``(rows, H, W)`` masks; empty where an image lacks the mark."""
        pictures, _ = images.take(rows)
        mark = self.suspect.mark
        device = self._passes.device
        if mark is None:
            centres = measure_reliance(self._passes, images, rows).centres
            return squares(centres.to(device), pictures.shape[2:])
        found = map(mark.locate, resize(pictures, mark.mask.shape).cpu().split(_AT_ONCE))
        masks = torch.cat([masks & has_it[:, None, None] for has_it, masks in found])
        return full_size(masks.to(device), pictures.shape[2:])


class ColourRemedy(Remedy):
    """For a cast over the whole image."""

    def __init__(self, suspect: Suspect, passes: Passes, kept: KeptImages, random: np.random.Generator) -> None:
        super().__init__(suspect, passes, kept, random)
        is_own = kept.labels == suspect.label
        self._cast = Colours.of(small_pictures(kept.pictures).cpu()).cast(is_own)

    def without(self, images: KeptImages, rows: Indices) -> Tensor:
        return self._cast.taken_from(images.take(rows)[0])

    def with_part(self, pictures: Tensor, objects: Tensor) -> Tensor:
        return self._cast.put_on(pictures)

    def mixed(self, pictures: Tensor, objects: Tensor) -> Tensor:
        rows = self._some(_TINTED, len(pictures))
        return pictures.index_copy(0, rows, self._cast.put_on(pictures[rows]))


class BackgroundRemedy(Remedy):
    """For all that lies outside the objects. Images without a box or mask stay as they are."""

    def __init__(self, suspect: Suspect, passes: Passes, kept: KeptImages, random: np.random.Generator) -> None:
        super().__init__(suspect, passes, kept, random)
        outside = (~kept.objects).float().mean((1, 2))
        usable = has_background(outside.cpu().numpy())
        is_own = kept.labels == suspect.label
        self._own = np.flatnonzero(usable & is_own)
        self._others = np.flatnonzero(usable & ~is_own)
        if not len(self._own) or not len(self._others):
            raise ConfigurationError(
                f"Class {suspect.name!r} is suspected of its backgrounds, so the loader needs boxes or masks for its "
                f"images and for those of other classes."
            )

    def without(self, images: KeptImages, rows: Indices) -> Tensor:
        return self._swapped(*images.take(rows), self._others)

    def with_part(self, pictures: Tensor, objects: Tensor) -> Tensor:
        return self._swapped(pictures, objects, self._own)

    def mixed(self, pictures: Tensor, objects: Tensor) -> Tensor:
        rows = self._some(_SWAPPED, len(pictures))
        sources = np.concatenate([self._own, self._others])
        return pictures.index_copy(0, rows, self._swapped(pictures[rows], objects[rows], sources))

    def _swapped(self, pictures: Tensor, objects: Tensor, sources: Indices) -> Tensor:
        """Put the objects on backgrounds drawn from the kept images at ``sources``."""
        has_no_object = ~objects.flatten(1).any(1)
        stays = objects | has_no_object[:, None, None]
        backgrounds, their_objects = self._kept.take(self._random.choice(sources, len(pictures)))
        return on_backgrounds(pictures, stays, backgrounds, their_objects)


def _check_units(mark: Mark, pictures: Tensor) -> None:
    """A callback finds a mark in the images that the step has prepared. The loader's may not be prepared yet."""
    some = pictures[:: -(-len(pictures) // _AT_ONCE)]
    ratio = float(colour_scale(small_pictures(some).cpu()).mean() / mark.scale.mean())
    if not 1 / _LARGEST_RATIO < ratio < _LARGEST_RATIO:
        raise ConfigurationError(
            f"The loader's images spread {ratio:.3g} times as widely as those in which the mark was found. If your "
            "validation step scales or normalises them, do the same in batch_fn."
        )
