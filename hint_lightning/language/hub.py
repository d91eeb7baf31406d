"""An image and text model from transformers, by its name on the Hugging Face hub or from a folder."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError, describe

INSTALL = "pip install 'hint-lightning[language]'"


class HubModel:
    """A loaded SigLIP, CLIP or the like. Loading raises a `ConfigurationError` that names the command to run."""

    def __init__(self, name: str, device: torch.device) -> None:
        try:
            from transformers import AutoModel, AutoProcessor

            self._processor = AutoProcessor.from_pretrained(name)
            self._model = AutoModel.from_pretrained(name, dtype=torch.float32)
        except ImportError as error:
            raise ConfigurationError(f"Names and phrases need the extra 'language'. Run: {INSTALL}") from error
        except (OSError, ValueError) as error:
            if Path(name).exists() or name.count("/") > 1 or name.startswith((".", "/")):
                advice = "Give a folder that save_pretrained wrote for the model and its processor."
            else:
                advice = f"Where there is a network, run: hf download {shlex.quote(name)}"
            cause = describe(error).splitlines()[0][:200]
            raise ConfigurationError(f"Could not load the language model {name!r} ({cause}). {advice}") from error
        if not (hasattr(self._model, "get_image_features") and hasattr(self._model, "get_text_features")):
            raise ConfigurationError(
                f"The language model must embed both images and texts, as SigLIP and CLIP do; {name!r} is a "
                f"{type(self._model).__name__}."
            )
        self._model = self._model.eval().requires_grad_(False).to(device)
        self._device = device

    def images(self, pixels: Tensor) -> Tensor:
        """Embed ``(images, 3, H, W)`` bytes."""
        inputs = self._processor(images=list(pixels.cpu()), input_data_format="channels_first", return_tensors="pt")
        return _pooled(self._model.get_image_features(**inputs.to(self._device)))

    def texts(self, texts: Sequence[str]) -> Tensor:
        """Embed sentences. SigLIP reads the last place, so they are padded to its full length, as in its training."""
        padding = {"padding": "max_length", "max_length": self._text_length(), "truncation": True}
        inputs = self._processor(text=list(texts), return_tensors="pt", **padding)
        return _pooled(self._model.get_text_features(**inputs.to(self._device)))

    def _text_length(self) -> int:
        """SigLIP 2's tokenizer states no length, and some text towers have more places than they can use."""
        stated: int = self._processor.tokenizer.model_max_length
        tower = getattr(self._model.config, "text_config", None)
        return min(stated, getattr(tower, "max_position_embeddings", stated))


def _pooled(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output.pooler_output  # a tensor before transformers 5
