"""A language model that is loaded only while it has something new to look at."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from tqdm.auto import tqdm

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.language.embeddings import EmbeddingCache, image_keys, text_keys
from hint_lightning.language.hub import HubModel

DEFAULT_MODEL = "google/siglip-base-patch16-224"
_IMAGES_AT_ONCE = 16
_TEXTS_AT_ONCE = 64


class LanguageModel:
    """An image-text model that scores images against terms and phrases. Pass one as ``language_model=``.

    It keeps the embeddings that it has computed, so runs that share an instance embed each image only once. For a
    model outside transformers, subclass this and supply `encode_images`, `encode_texts` and `check`.

    Args:
        name: A SigLIP or CLIP model's name on the Hugging Face hub, or its folder.
        template: The sentence that each term or phrase is put into, at ``{}``.
        autocast: A lower precision to run it in, such as ``torch.bfloat16``.
        cache: A folder that keeps the embeddings for later runs.

    Example:
        >>> from hint_lightning import LanguageModel
        >>> LanguageModel(template="a satellite photo of {}.")  # nothing is loaded yet
        LanguageModel('google/siglip-base-patch16-224', template='a satellite photo of {}.')
    """

    def __init__(
        self,
        name: str | Path = DEFAULT_MODEL,
        *,
        template: str = "a photo of {}.",
        autocast: torch.dtype | None = None,
        cache: str | Path | None = None,
    ) -> None:
        if not isinstance(name, str | Path):
            raise ConfigurationError(f"language_model must be a hub name, a folder or a LanguageModel; got {name!r}.")
        if "{}" not in template:
            raise ConfigurationError(f"template must hold {{}}, where the term goes; got {template!r}.")
        self.name = str(name)
        self.template = template
        self.autocast = autocast
        self.passes_with_new_images = 0
        folder = None
        if cache is not None:
            folder = Path(cache).expanduser() / re.sub(r"[^\w.-]+", "--", self.name)
        self._embeddings = EmbeddingCache(folder)
        self._has_new_images = False
        self._loaded: HubModel | None = None

    def check(self) -> None:
        """Raise a `ConfigurationError` if the model cannot be loaded. This downloads it."""
        HubModel(self.name, torch.device("cpu"))

    def encode_images(self, pixels: Tensor) -> Tensor:
        """Embed ``(images, 3, H, W)`` bytes as ``(images, width)``, on their device."""
        return self._on(pixels.device).images(pixels)

    def encode_texts(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """Embed sentences as ``(texts, width)``."""
        return self._on(device).texts(texts)

    def images(self, pixels: Tensor, on_new: Callable[[int], object] | None = None) -> Tensor:
        """Give the ``(images, width)`` embeddings of ``(images, 3, H, W)`` bytes, of length 1 and on the CPU.

        Only new images are embedded, a few at a time, and ``on_new`` is called with their number each time.
        """
        keys = image_keys(pixels)
        for places in _chunks(self._embeddings.lacking(keys), _IMAGES_AT_ONCE):
            with self._precision(pixels.device):
                self._keep(keys, places, self.encode_images(pixels[places]))
            self._has_new_images = True
            if on_new is not None:
                on_new(len(places))
        return self._embeddings.rows(keys)

    def terms(self, terms: Sequence[str], device: torch.device, *, progress: bool = False) -> Tensor:
        """Give ``(terms, width)`` embeddings of length 1, on the CPU. New ones are computed on ``device``.

        Example:
            >>> import torch
            >>> from hint_lightning.synthetic.colour_words import ColourWords  # in place of SigLIP
            >>> model, blue = ColourWords(), torch.tensor([0, 0, 255], dtype=torch.uint8).view(1, 3, 1, 1)
            >>> similarity = model.images(blue) @ model.terms(["red", "green", "blue"], torch.device("cpu")).T
            >>> similarity.argmax(1).tolist()
            [2]
        """
        texts = [self.template.replace("{}", term) for term in terms]
        keys = text_keys(texts)
        new = self._embeddings.lacking(keys)
        with tqdm(total=len(new), desc="Language model", unit="term", disable=not (progress and new)) as bar:
            for places in _chunks(new, _TEXTS_AT_ONCE):
                with self._precision(device):
                    self._keep(keys, places, self.encode_texts([texts[place] for place in places], device))
                bar.update(len(places))
        return self._embeddings.rows(keys)

    def release(self) -> None:
        """Free the model's weights. Its embeddings stay."""
        self._loaded = None
        if self._has_new_images:
            self.passes_with_new_images += 1
        self._has_new_images = False
        self._embeddings.flush()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, template={self.template!r})"

    def _on(self, device: torch.device) -> HubModel:
        """The model, which is loaded onto the device if it is not loaded yet."""
        if self._loaded is None:
            self._loaded = HubModel(self.name, device)
        return self._loaded

    def _precision(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, self.autocast, enabled=self.autocast is not None)

    def _keep(self, keys: list[str], places: list[int], rows: Tensor) -> None:
        self._embeddings.keep([keys[place] for place in places], functional.normalize(rows.detach().float(), dim=1))


def _chunks(places: list[int], size: int) -> list[list[int]]:
    return [places[start : start + size] for start in range(0, len(places), size)]
