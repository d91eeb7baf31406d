// What each term and verdict of HINT's page means.
import { headline, isKnown } from "./words.js";

/** The words in which the other terms are explained. */
export const BASIC_TERMS = {
  probe: "A small linear classifier, fitted on a layer's output to see what that holds. It never changes the network.",
  "ROC area":
    "The chance that an image with the concept scores above one without it. 0.5 is guessing, and 1 is perfect.",
  "held-out": "Kept out of the fitting of what is being scored, so that the score cannot come from remembering.",
  logit: "The network's raw score for a class, before it is turned into a probability.",
  head: "The last part of the network, which turns features into a score for each class.",
};

export const GLOSSARY = {
  concept: "A class, or a group of classes, that is looked for in a layer.",
  attributes:
    "Each concept is a yes or no about a whole image. An image can have several, and unknown ones are skipped.",
  segments: "Each concept is a class of pixels, so readability is measured position by position, not image by image.",
  "model-labelled":
    "A language model, and no person, judged which images the concept's phrase fits, so its labels can be wrong.",
  neuron: "One channel of a layer, known by its index.",
  snapshot: "The results of one analysis of the model, usually after one epoch.",
  baseline: "The model as training received it. Changes are measured from there.",
  readability:
    "How well a probe on this layer tells the concept from the rest, on held-out images. " +
    "It is a ROC area: 0.5 is chance, and 1 is perfect.",
  "probe accuracy": "The share of held-out images whose class a probe on this layer gets right.",
  "probe precision": "The mean average precision of a probe on this layer, over all labels, on held-out images.",
  similarity:
    "How alike the layer arranges the images before and after (linear CKA). " +
    "1 is unchanged, and 0 is unrelated. It needs no labels.",
  "neurons that died": "Neurons that told images apart at the start, and now give them all the same average.",
  threshold: "The readability from which a concept counts as present. Chance is 0.5.",
  "95% interval": "Where the score would probably lie with other images of the same kind.",
  "among siblings":
    "The same score against only the other classes of the concept above it: a husky against other dogs.",
  "random groups":
    "The same score for random groups of as many classes: their mean, in a band up to their 95th percentile. " +
    "A concept that beats them is more than a list of classes that are each readable.",
  images: "How many images the score rests on.",
  selectivity:
    "The ROC area of the concept against other classes, within the regions that the model's output depends on. " +
    "Unlike readability, it also moves when only the head learns.",
  F1:
    "The HINT paper's score, from 0 to 1: how well the concept's regions are told from all other positions. " +
    "Average precision makes the same comparison over all cut-offs.",
  "box accuracy":
    "The share of the concept's images on which its box overlaps the true box by more than half. " +
    "The pointing game counts those on which its map peaks on the object.",
  "mask IoU": "The area that the concept's mask shares with the true mask, over the area of both together.",
  "accuracy lost": "How far the accuracy on the concept's images falls when its top neurons are really silenced.",
  "Shapley value":
    "A neuron's fair share of the credit for reading the concept from this layer. " +
    "It says that the concept can be read from the neuron, not that the network uses it.",
  "for and against": "A neuron speaks for a concept if it is more active on it, and against it if it is less active.",
  reliance:
    "How much more the network needs a neuron for this concept's images than for others: what their own logit would " +
    "lose if the neuron were replaced by its mean. It is a first-order estimate.",
  circuit:
    "The neurons that the network relies on most for a concept in several layers. An edge is the part of a lower " +
    "neuron's reliance that passes through an upper neuron.",
  shortcut: "A part of the image, such as a tag or a background, that the model uses in place of the object.",
  name: "The short sum of terms that best predicts the neuron's activation. A language model scored the terms.",
  "held-out correlation":
    "How well the name predicts the neuron's activation on images that had no part in choosing it: 0 is not at all, " +
    "and 1 is perfectly. Where it is low, the neuron has no clear name.",
  masks: "Where the concept's classifier fires on held-out images: bright and outlined. It was not fitted on them.",
  crops: "The patches of the probed images on which the neuron is most active.",
  "confused with":
    "How often the concept's probe scores an image of the other concept above one of its own. " +
    "0% is never, and 50% is chance.",
  "most wrong": "The images on which the concept's probe fails worst. Wrong labels and odd images show up here.",
  turnover:
    "The share of the top ten neurons by Shapley value that is new since the snapshot before. " +
    "The dashed line is what other images alone would change.",
  multimodal: "The neuron is among the top ten, by Shapley value, of concepts in unrelated branches.",
  seeds:
    "Runs that differ only in their random numbers. Runs form a group if their names differ only in a part " +
    "such as version_3 or seed3.",
};

const STRENGTH = {
  alike: "No change was found, and one of 0.1 or more is ruled out.",
  unknown: "The results cannot tell.",
};

export const VERDICTS = {
  change: {
    stronger: "Readability rose by at least 0.02 over the run, and a paired test on the same images rules out chance.",
    weaker: "Readability fell by at least 0.02 over the run, and a paired test on the same images rules out chance.",
    ...STRENGTH,
  },
  layer: {
    stronger: "The probe's score rose by at least 2 points, and a paired test on the same images rules out chance.",
    weaker: "The probe's score fell by at least 2 points, and a paired test on the same images rules out chance.",
    alike: "No change was found, and one of 5 points or more is ruled out.",
    unknown: STRENGTH.unknown,
  },
  story: {
    "from the start": "It was present before training.",
    emerged: "Its readability rose past the threshold, among its siblings too, by more than chance.",
    by: "It was present in the first snapshot. Without a baseline, when it came is unknown.",
    lost: "It had been present, and its readability fell clearly below the threshold, by more than chance.",
    back: "It had been lost, and is present again.",
    "or earlier": "The snapshot before has no results, so it may have happened there.",
    "only its group": "It can be told from distant classes, but not from its siblings.",
    "not learned": "Its readability ends below the threshold.",
    unclear: "It ends above the threshold, but on too few images, or after too small a rise, to be sure.",
    "not measured": "It has too few images for a score.",
    unknown: "The run was stored without readability, on which every verdict rests.",
  },
  controls: {
    beaten:
      "The layer groups these classes better than it groups random ones, at the 5% level, " +
      "corrected for the number of concepts.",
    "above, not proven":
      "It lies above 95% of the random groups. But many concepts are tested at once, and by chance alone the best " +
      "of them can stand out this far. After the correction for that, it does not beat them.",
    "not beaten": "It lies no higher than random groups of as many classes do.",
    "not tested":
      "A concept is set against random groups only if it has a score, and two or more classes both inside and " +
      "outside it.",
  },
  onset: {
    "readable first": "The layer held the concept before the network used it.",
    "used first": "The network used the concept before it was readable in this layer.",
    together: "It became readable and used within one snapshot.",
    "only readable": "The layer holds the concept, and the network was not seen to use it.",
    "only used": "The network uses the concept, and it was never readable in this layer.",
    neither: "It is neither readable in this layer nor used.",
    unknown: "The results cannot tell whether it was readable or used first.",
  },
  timing: {
    earlier: "The concept emerged sooner in B than in A.",
    later: "The concept emerged later in B than in A.",
    "only in A": "A ends with the concept, and B was never seen to have it.",
    "only in B": "B ends with the concept, and A was never seen to have it.",
    "lost in A": "B ends with the concept. A had it, and lost it.",
    "lost in B": "A ends with the concept. B had it, and lost it.",
  },
  strength: {
    stronger: "B ends with a higher readability than A, by a paired test on the same images.",
    weaker: "B ends with a lower readability than A, by a paired test on the same images.",
    "not measured": "One side has no score for this concept, so the two cannot be compared.",
    ...STRENGTH,
  },
  seeds: {
    different: "The groups' last readabilities differ by at least 0.02, and by more than their seeds do.",
    alike: "The groups differ no more than seeds might, and a difference of 0.1 is ruled out.",
    unknown: "The seeds are too few to tell.",
  },
  finding: {
    alarm: "Moving one part of a class's images moves the model's answer with it, as a shortcut would.",
    warning: "Something is missing from the results, or limits them.",
    result: "What a method found, where it is no cause for alarm.",
  },
};

/** What each kind of verdict is about. */
export const VERDICT_TITLES = {
  layer: "How a layer changed as a whole",
  change: "How a concept changed over the run",
  story: "When it came or went",
  controls: "Against random groups",
  onset: "Readable against used",
  timing: "Two runs: when",
  strength: "Two runs: how strong at the end",
  seeds: "Two groups of seeds",
  finding: "Findings",
};

/** How a frame's score stands against the random groups, as a key of `VERDICTS.controls`. */
export function controlsVerdict(layer, score) {
  if (!isKnown(headline(layer, score, "p_value"))) return "not tested";
  if (headline(layer, score, "beats_controls")) return "beaten";
  return headline(layer, score) > headline(layer, score, "control_high") ? "above, not proven" : "not beaten";
}
