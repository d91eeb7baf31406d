// What each term and verdict of HINT's page means.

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
    "How well a linear probe on this layer tells the concept from the rest, on images that it was not fitted on. " +
    "It is a ROC area: 0.5 is chance, and 1 is perfect.",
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
  story: {
    "from the start": "From the start: it was present before training.",
    emerged: "Emerged: its readability rose past the threshold, among its siblings too, by more than chance.",
    "by ": "It was present in the first snapshot. Without a baseline, when it came is unknown.",
    lost: "Lost: its readability fell clearly below the threshold, by more than chance.",
    back: "Back: it emerged again.",
    "only its group": "It can be told from distant classes, but not from its siblings.",
    "not learned": "Its readability ends below the threshold.",
    unclear: "It ends above the threshold, but on too few images, or after too small a rise, to be sure.",
    "not measured": "It has too few images for a score.",
  },
  controls: {
    beaten: "The layer groups these classes better than it groups random ones, at the 5% level.",
    "not beaten": "Random groups of as many classes are about as readable.",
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
    gained: "B ends with the concept, and A does not.",
    lost: "A ends with the concept, and B does not.",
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
