"""How well a layer tells one concept from the rest, on held-out images."""

import math
from dataclasses import dataclass, fields

from torch import Tensor


@dataclass(frozen=True)
class Score:
    """One concept's held-out scores in one layer. A value that is undefined is NaN, and ``reason`` says why.

    Readability is about the layer. The scores from ``selectivity`` on are about the responsible regions, which the
    model's head has a part in.

    Attributes:
        readability: The ROC area of a cross-validated linear probe on the layer's average output; 0.5 is chance.
        readability_low: The lower end of its 95% interval.
        readability_high: The upper end.
        readability_trials: The effective sample size behind that interval.
        readability_among_siblings: Readability against only the other classes of the smallest analysed concept above
            it. It is NaN without such a concept, or with fewer than ten images on either side.
        readability_among_siblings_low: The lower end of its 95% interval.
        readability_among_siblings_high: The upper end.
        readability_control_mean: The mean readability of the controls, which are random groups of as many classes.
        readability_control_high: Its 95th percentile.
        readability_p_value: The p-value of the concept against those groups, corrected for the number of concepts.
        readability_images: How many of the concept's images the probe scored.
        readability_other_images: How many images of other classes it scored.
        selectivity: The ROC area of the concept against the other classes, among responsible positions; 0.5 is chance.
        f1: The paper's score: the concept's regions against all other positions, background included.
        average_precision: The same comparison over all cut-offs.
        low: The lower end of selectivity's 95% interval, from resampling images.
        high: Its upper end.
        trials: The effective sample size behind that interval.
        among_siblings: Selectivity against only the other classes of the smallest analysed concept above it. It is
            NaN without such a concept, or with fewer than five held-out images on either side.
        control_mean: The mean selectivity of random groups of as many classes.
        control_high: Its 95th percentile.
        p_value: The p-value of the concept against those groups, corrected for the number of concepts.
        noise_turnover: The share of the top ten neurons that other images and other subsets would replace.
        box_accuracy: The share of the concept's images on which `LayerResult.locate` has an IoU above 0.5.
        mask_iou: The mean IoU of the concept's mask with the true one.
        pointing_game: The share of the concept's images whose map peaks on the object.
        images: How many held-out images of the concept were scored.
        other_images: How many held-out images of other classes were scored.
        fit_images: How many images of the concept its classifier was fitted on.
        reason: Why selectivity or readability is undefined, if one is.
    """

    selectivity: float
    f1: float
    average_precision: float
    low: float
    high: float
    trials: float
    among_siblings: float
    control_mean: float
    control_high: float
    p_value: float
    noise_turnover: float
    box_accuracy: float
    mask_iou: float
    pointing_game: float
    images: int
    other_images: int
    fit_images: int
    reason: str | None
    readability: float = math.nan
    readability_low: float = math.nan
    readability_high: float = math.nan
    readability_trials: float = math.nan
    readability_among_siblings: float = math.nan
    readability_among_siblings_low: float = math.nan
    readability_among_siblings_high: float = math.nan
    readability_control_mean: float = math.nan
    readability_control_high: float = math.nan
    readability_p_value: float = math.nan
    readability_images: float = math.nan
    readability_other_images: float = math.nan

    @property
    def beats_controls(self) -> bool:
        """Whether these classes have a higher selectivity than the controls do, at the 5% level."""
        return self.p_value <= 0.05

    @property
    def readability_beats_controls(self) -> bool:
        """Whether the layer groups these classes better than it does the controls, at the 5% level."""
        return self.readability_p_value <= 0.05

    @classmethod
    def from_values(cls, values: dict[str, float]) -> "Score":
        """Build from numbers by name, and find the reason for what is missing."""
        counts = {name: int(values[name]) for name in ("images", "other_images", "fit_images")}
        reasons = {
            "fit_images": "no fit image has a responsible region of this concept",
            "images": "no held-out image has a responsible region of this concept",
            "other_images": "no held-out image has a responsible region of another class",
        }
        reason = next((text for name, text in reasons.items() if not counts[name]), None)
        if math.isnan(values.get("readability", 0)):
            reason = reason or "its images, or the others, are too few to cross-validate a probe"
        numbers = {name: values.get(name, math.nan) for name in SCORE_NAMES if name not in counts}
        return cls(**numbers, **counts, reason=reason)  # type: ignore[arg-type]


SCORE_NAMES = tuple(part.name for part in fields(Score) if part.name != "reason")


class ScoreColumns(dict[str, Tensor]):
    """Stored scores by name. One that came after the file was written reads as NaN, so it needs no new format."""

    def __missing__(self, name: str) -> Tensor:
        if name not in SCORE_NAMES or name == "images":
            raise KeyError(name)
        return self["images"] * math.nan
