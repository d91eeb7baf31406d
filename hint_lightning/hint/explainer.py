"""One HINT analysis from the first batch to the results, for the callback and `explain` alike."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from hint_lightning.core.batches import Batch, check_label_range, label_slots, split_batch
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.feed import Feed, class_names
from hint_lightning.core.logits import to_model
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.scope import observing
from hint_lightning.core.selection import Selection
from hint_lightning.hint.ablation import AblationTally
from hint_lightning.hint.analysis import LayerAnalysis
from hint_lightning.hint.collector import Collector, Precision
from hint_lightning.hint.options import Options
from hint_lightning.hint.plan import Plan, make_plan
from hint_lightning.hint.result import LayerResult

RANDOM_SETS = 5

_FAULTS = {
    "not_finite": "have NaN or infinite activations or saliency",
    "flat": "have the same saliency everywhere (as the plain gradient has before global pooling)",
}


class Explainer:
    """Takes one pass over a loader, batch by batch.

    Args:
        model: The classifier.
        options: The user's options.
        feed: Follows the pass.
        plan: An earlier pass's plan; otherwise the first batch settles it.
        precision: Gives the context that the model's forward pass needs.
    """

    def __init__(
        self,
        model: nn.Module,
        options: Options,
        feed: Feed,
        plan: Plan | None = None,
        precision: Precision = nullcontext,
    ) -> None:
        self.plan = plan
        self._model, self._options, self._feed, self._precision = model, options, feed, precision
        self._selection = Selection(feed.total, options.max_images, options.seed)
        self._collector: Collector | None = None

    def check(self, batch: Batch) -> Plan:
        """Settle the plan if there is none, and refuse labels that do not fit it."""
        if self.plan is None:
            with self._precision():
                images = to_model(batch.images[:2], self._model)
                self.plan = make_plan(self._model, images, self._options, class_names(self._feed.loader))
        classes = len(self.plan.hierarchy.classes)
        check_label_range(int(label_slots(batch.labels, classes).max()), classes)
        return self.plan

    def update(self, raw_batch: Any, *, may_end: bool = False) -> None:
        """Take in the loader's next batch. After one that ``may_end`` the pass, no model pass is left waiting."""
        batch = split_batch(raw_batch, self._options.batch_fn)
        if len(batch):
            self._collector = self._collector or self._new_collector(self.check(batch))
            self._collector.add(batch, self._feed.advance(len(batch)))
        if may_end and self._collector:
            self._collector.flush()

    def finish(self, ranks: Ranks) -> tuple[dict[str, LayerResult], list[str]]:
        """Return the results by layer, and the warnings that go with them. This is a collective call."""
        self.plan = next(filter(None, ranks.gather(self.plan)), None)  # a rank may have had no batch
        if self.plan is None:
            raise ConfigurationError("The loader gave no images.")
        collector = self._collector or self._new_collector(self.plan)
        collector.flush()
        collector.check_labels()
        thumbnails = collector.thumbnails if collector.thumbnails.settle(ranks) else None
        results = {}
        for layer in self.plan.layers:
            state = collector.layers.pop(layer)
            with torch.autocast(state.device.type, enabled=False):
                results[layer] = LayerAnalysis(state, self.plan, self._options, ranks).result(layer, thumbnails)
            if self._options.ablation:
                results[layer] = self._with_ablation(results[layer], collector, self._options.ablation, ranks)
        return results, [*self.plan.notes, *sorted(collector.probe.notes), *self._notes(list(results.values()))]

    def _new_collector(self, plan: Plan) -> Collector:
        return Collector(self._model, plan, self._options, self._selection, self._precision)

    def _with_ablation(self, result: LayerResult, collector: Collector, top: int, ranks: Ranks) -> LayerResult:
        tally = ablation_tally(result, result.concepts, top=top, controls=RANDOM_SETS, seed=self._options.seed)
        with observing(self._model, weights=collector.weights), self._precision():
            for images, labels in collector.for_ablation:
                tally.update(self._model, to_model(images, self._model), labels, self._options.logits_fn)
        return replace(result, ablations=tally.ablations(ranks))

    def _notes(self, results: list[LayerResult]) -> Iterator[str]:
        if self._selection.total is None and results[0].counts["probed"] == self._options.max_images:
            yield (
                f"The loader's length is unknown, so its first {self._options.max_images} images were probed. "
                f"Later runs in a Trainer spread them over the whole stream."
            )
        for result in results:
            for fault, text in _FAULTS.items():
                if result.counts[fault]:
                    share = f"{result.counts[fault]} of {result.counts['probed']}"
                    yield f"In {result.layer}, {share} images {text} and were left out."
        unseen = [
            c for c in results[0].concepts if not any(r.score(c).fit_images and r.score(c).images for r in results)
        ]
        if unseen:
            cause = " limit_val_batches stops before the loader's end." if self._feed.is_partial else ""
            names = listing(unseen, 40)
            yield f"These concepts lack fit or held-out images, so their scores are undefined: {names}.{cause}"


def ablation_tally(
    result: LayerResult, concepts: Sequence[str], *, top: int, controls: int, seed: int
) -> AblationTally:
    """Prepare to silence the top neurons of those concepts that have any."""
    silenced = {result.hierarchy.resolve(c): neurons for c in concepts if (neurons := result.top_neurons(c, top))}
    membership = result.hierarchy.membership(silenced)
    return AblationTally(
        result.layer, result.layout, silenced, membership, pool=result.neurons, controls=controls, seed=seed
    )
