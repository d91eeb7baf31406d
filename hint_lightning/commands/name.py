"""``hint-lightning name``: one layer's neurons in words."""

from collections.abc import Sequence
from pathlib import Path

import pandas

from hint_lightning.commands.loading import build_model, choose_device, load_data, load_weights, read_checkpoint
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.hint import name_neurons
from hint_lightning.hint.result.associations import write_csv
from hint_lightning.language.model import DEFAULT_MODEL, LanguageModel
from hint_lightning.reporting.names import clearest_names

_PRINTED_NAMES = 20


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
    normalisation = None
    if mean is not None and std is not None:
        normalisation = (mean, std)
    elif mean is not None or std is not None:
        raise ConfigurationError("Give both --mean and --std, or neither.")

    if checkpoint:
        network = build_model(model, read_checkpoint(checkpoint))
        load_weights(network, checkpoint)
    else:
        network = build_model(model, {})
    names = name_neurons(
        network.to(choose_device(device)),
        load_data(data, image_size, batch_size, mean, std),
        layer,
        vocabulary,
        language_model=LanguageModel(language_model or DEFAULT_MODEL, cache=cache),
        normalisation=normalisation,
        max_images=max_images,
    )
    rows = [(neuron, name.text, name.correlation, " + ".join(name.terms)) for neuron, name in names.items()]
    write_csv(pandas.DataFrame(rows, columns=["neuron", "name", "correlation", "terms"]), output)
    print(clearest_names(layer, names, _PRINTED_NAMES).to_text())
    print(f"\nAll {len(names)} are in {output}.")
