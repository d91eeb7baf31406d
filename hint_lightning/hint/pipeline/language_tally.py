"""The language model's part in one pass: labels for phrases, and the evidence for names."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host, full_precision
from hint_lightning.core.errors import listing
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch
from hint_lightning.data.selection import Selection
from hint_lightning.data.signatures import Copies
from hint_lightning.hint.measures.pooled import MAX_IMAGES
from hint_lightning.hint.pipeline.evidence import Chosen
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.hint.pipeline.plan import Plan
from hint_lightning.hint.targets.phrases import Phrases
from hint_lightning.language.naming.evidence import NameEvidence, NameTally
from hint_lightning.language.naming.fitting import naming_notes
from hint_lightning.language.vocabulary import with_everyday_terms


class LanguageTally:
    """Without ``names`` and ``phrases`` it does nothing. With phrases, each `look` waits for the device."""

    def __init__(self, plan: Plan, options: Options, selection: Selection, ranks: Ranks, device: torch.device) -> None:
        self._plan = plan
        self._options = options
        self._describer = options.describer
        self._device = device
        targets = self._targets = plan.chosen_targets(options)
        self._phrases = targets.names if isinstance(targets, Phrases) else ()
        self._answers = torch.zeros(2, len(self._phrases), dtype=torch.long, device=device)  # unsure, and sure
        self._expected = selection.count and -(-selection.count // ranks.size)
        self._names = None
        if options.names and self._describer is not None:
            self._names = NameTally(self._describer, list(plan.layers), device, self._expected)

    def look(self, batch: Batch, chosen: Chosen) -> Batch:
        """Show the language model some images, and give them back with their phrases' labels."""
        targets = self._targets
        axes = self._plan.input_axes
        if self._names is not None and len(rows := _named(chosen)):
            own = chosen.take(rows)
            images = batch.images[from_host(rows, batch.images.device)]
            self._names.add_images(images, axes, own.ordinals, own.groups)
        if self._describer is None or not isinstance(targets, Phrases):
            return batch
        pixels = self._describer.pixels(batch.images.to(self._device), axes)
        embeddings = self._describer.embed(pixels, self._expected)
        with full_precision(self._device):
            labels = self._describer.labels(embeddings, targets.names, self._device)
        self._answers += torch.stack([(labels < 0).sum(0), (labels >= 0).sum(0)])
        return targets.labelled(batch, labels)

    def add_features(self, layer: str, features: Tensor, chosen: Chosen) -> None:
        """Add a layer's ``(images, channels, h, w)`` features for images that `look` has seen."""
        if self._names is not None:
            rows = _named(chosen)
            averages = self._plan.layers[layer].select(features.mean((2, 3), dtype=torch.float32))
            self._names.add_averages(layer, averages[from_host(rows, averages.device)], chosen.ordinals[rows])

    def evidence(self, copies: Copies, ranks: Ranks) -> NameEvidence | None:
        """What names are fitted to. This is a collective call."""
        if self._names is None:
            return None
        own = [*self._plan.hierarchy.concepts, *self._plan.class_names]
        return self._names.evidence(self._options.given_terms or with_everyday_terms(own), copies, ranks)

    def notes(self, names: NameEvidence | None, ranks: Ranks) -> Iterator[str]:
        """Warnings. This is a collective call."""
        yield from self._describer.notes() if self._describer else ()
        yield from naming_notes(names) if names else ()
        counts = ranks.sum(self._answers).T.tolist() if self._phrases else ()
        if vague := [phrase for phrase, (unsure, sure) in zip(self._phrases, counts, strict=True) if 3 * unsure > sure]:
            yield (
                f"For {listing(vague)}, the language model is unsure of over a quarter of the images. Those are left "
                f'out, so the scores are of the clear cases. A fuller phrase, such as "a striped pattern", helps.'
            )


def _named(chosen: Chosen) -> np.ndarray:
    return np.flatnonzero(chosen.among(MAX_IMAGES // 4))
