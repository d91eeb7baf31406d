"""``hint-lightning name``: one layer's neurons in words."""

from collections.abc import Sequence
from pathlib import Path

import pandas
import torch

from hint_lightning.commands.loading import build_model, load_data, load_weights, read_checkpoint
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.hint import name_neurons
from hint_lightning.hint.associations import write_csv
from hint_lightning.language.model import DEFAULT_MODEL, LanguageModel
from hint_lightning.reporting.names import clearest_names

_PRINTED = 20


def run(
    *,
    model: str,
    checkpoint: Path | None,
    data: str,
    layer: str,
    vocabulary: Path | None,
    language_model: str | None,
    cache: Path | None,
    output: Path,
    max_images: int,
    image_size: int,
    batch_size: int,
    device: str | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> None:
    """Print the clearest names, and write all of them to a CSV file."""
    if not output.parent.is_dir() or output.is_dir():
        raise ConfigurationError(f"--output must be a file in a folder that exists; got {output}.")
    if (mean is None) != (std is None):
        raise ConfigurationError("Give both --mean and --std, or neither.")
    network = build_model(model, read_checkpoint(checkpoint) if checkpoint else {})
    if checkpoint:
        load_weights(network, checkpoint)
    names = name_neurons(
        network.to(device or ("cuda" if torch.cuda.is_available() else "cpu")),
        load_data(data, image_size, batch_size, mean, std),
        layer,
        vocabulary,
        language_model=LanguageModel(language_model or DEFAULT_MODEL, cache=cache),
        normalisation=None if mean is None or std is None else (mean, std),
        max_images=max_images,
    )
    rows = [(neuron, own.text, own.correlation, " + ".join(own.terms)) for neuron, own in names.items()]
    write_csv(pandas.DataFrame(rows, columns=["neuron", "name", "correlation", "terms"]), output)
    print(f"{clearest_names(layer, names, _PRINTED).to_text()}\n\nAll {len(names)} are in {output}.")
