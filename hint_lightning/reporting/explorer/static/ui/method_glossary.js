// What each companion method does, and what its scalars, pictures and columns mean. Underscores read as spaces.

const CAUSAL = {
  about:
    "Concepts are found without labels, by rewriting each layer as a few maps. Each is then zeroed, to see what it " +
    "does to the prediction.",
  agreement:
    "The share of held-out predictions that stay the same when the layers are rewritten. Below 0.8, distrust the rest.",
  divergence: "How far the rewritten network's class probabilities lie from the original's. 0 is the same.",
  "top effect": "The expected effect of the strongest concept.",
  "top zeroing predicted": "How far the graph says that zeroing the strongest concept shifts the predictions.",
  "top zeroing measured": "How far zeroing the strongest concept really shifts the predictions.",
  "graph gap": "The mean difference between the predicted and the measured effects of zeroing. Small is good.",
  ranking: "The concepts in the order of their effect on the prediction.",
  graph: "How each layer's concepts cause the next layer's, and the prediction.",
  maps: "Where each concept is active, on the same images.",
  examples: "The images on which each concept is strongest.",
  effects: "Each concept's effect on the prediction.",
  layer: "The layer in which the concept was found.",
  concept: "The concept's number within its layer.",
  effect: "The share of predictions that the graph expects to move when the concept is set by hand.",
  "zeroing, predicted": "How far the graph says that zeroing the concept shifts the predictions.",
  "zeroing, measured": "How far zeroing it in the network really shifts them. Where the two differ, trust this one.",
  flips: "The share of held-out images whose class changes when the concept is zeroed.",
  "high on": "The share of images on which the concept is active.",
  favours: "The class that the concept speaks for most.",
  "pixel check": "Passes if covering the concept's mask takes its class away, as zeroing the concept does.",
  "lost by zeroing": "The share of that class's images that change class when the concept is zeroed.",
  "by covering": "The share of them that change class when the pixels of its mask are covered.",
  elsewhere: "The same when that shape is covered at another place in the image.",
  "HINT concept": "The labelled concept whose mask overlaps this one most.",
  IoU: "The area that the two masks share, over the area of both together.",
};

const BOTTLENECK = {
  about:
    "The model reads labelled concepts from a generator's latent code, and the class from those concepts alone. " +
    "Moving the code along a concept shows where in the image it is read from.",
  "concept auc": "The mean ROC area of the concepts: 0.5 is chance, and 1 is perfect.",
  "grounding iou": "The mean overlap of the found masks with the true ones, from 0 to 1.",
  "label accuracy": "The share of images whose class is right, judged from the concepts alone.",
  fidelity: "The share of the images' variance that the reconstructions explain. Below 0.8, distrust the masks.",
  auc: "The concept's ROC area: 0.5 is chance, and 1 is perfect.",
  iou: "The area that the found mask shares with the true one, over the area of both together.",
  reconstructions: "The images, as the generator draws them from their codes.",
  counterfactuals: "One image, drawn with less and with more of each concept.",
  masks: "The pixels that change when a concept is turned up or down.",
  "layer shares": "How much of each concept is read from each layer of the code, from coarse to fine.",
  concepts: "Each concept's scores.",
  concept: "A labelled property of the image.",
  with: "How many images have the concept.",
  without: "How many images lack it.",
  "true masks": "How many images have a true mask of it.",
  check: "Grounded if an edit inside the concept's masks moves it, and little else. If not, it gets no masks.",
  shift: "How far an edit inside its masks moves the concept, as a share of the step that was asked for.",
  others: "How far that edit moves the other concept that moves most, beyond their correlation.",
  "by chance": "How far an edit in a random direction moves this concept.",
};

const MIN_ENTROPY = {
  about: "From image labels alone, the model learns to classify and to rank the regions behind each decision.",
  accuracy: "The share of images whose labels are all right.",
  "average precision": "How well the class's images are ranked above the others, from 0 to 1.",
  corloc: "The share of images whose best region overlaps a true box by more than half.",
  "corloc localization branch": "CorLoc of the box that the localization branch prefers.",
  "corloc whole image": "CorLoc if the whole image were the box: a score to beat.",
  "corloc random proposal": "CorLoc of a proposal that is picked at random: a score to beat.",
  "corloc best proposal": "CorLoc if the best proposal were always picked: the most that can be reached.",
  "map 50": "Mean average precision as a detector, where a box counts if it overlaps a true one by half.",
  "global entropy": "Minus the log of the largest region's share. It falls as one region takes over.",
  "local entropy": "Minus the log of the localization branch's probability for the best box. It should fall.",
  "regions needed": "How many regions it takes to give most of the class's probability.",
  movement: "One minus the overlap of the chosen region with that of the snapshot before. It should settle at 0.",
  "ranked regions": "The regions that give most to each prediction.",
  "chosen region history": "The true class's best region, epoch by epoch.",
  classes: "Each class's scores.",
  class: "A label of the data set.",
  images: "How many images truly have the class.",
};

const SHORTCUTS = {
  about:
    "A shortcut is a part of the image, such as a tag or a background, that the model uses in place of the object. " +
    "The part that each class relies on most is pasted into other classes' images, to see whether they change class.",
  alarms: "How many classes seem to be recognised by a shortcut.",
  alarm: "The part is taken for a shortcut: it recurs, or is background, and the model's answer follows it.",
  strength:
    "From 0 to 1: how far the answer follows the part, beyond its control. A possible real feature counts less.",
  "class strength": "Each class's strength, from 0 to 1: how far the answer follows the part that it relies on most.",
  "background reliance": "The share of the reliance that lies outside the true boxes or masks.",
  strongest: "The test of the class that came nearest to an alarm.",
  patches: "The parts that the strongest suspects rely on most.",
  suspects: "Every class that was examined, with the part that it relies on most.",
  class: "A label of the data set.",
  part: "What was moved: a patch, a mark that recurs in the class's images, or the background.",
  flipped: "The share of other classes' images that are taken for this class once the part is pasted in.",
  control: "The same share when that place is only covered.",
  lost: "The share of the class's recognised images that are no longer recognised without the part.",
  neurons: "The neurons that the class relies on most within the part.",
  "background: reliance": "The share of the class's reliance that lies outside its true boxes or masks.",
  area: "The share of its images' area that is background.",
};

const PATTERNS = {
  about:
    "A pattern is a direction that many of a layer's cells share. It is found without labels. Each snapshot finds " +
    "its own, so a pattern's number means nothing in another.",
  agreement:
    "How well the pattern comes out of two halves of the images: the correlation of how strongly the cells show it.",
  firm: "A firm pattern agrees better than random cells do. Other images would not give one that is not firm.",
  push: "How far a class's logit would rise above the others' mean, if every cell were a typical one of this pattern.",
  neurons: "The neurons that weigh most in the pattern.",
  readability:
    "How well a probe on each snapshot finds the pattern's cells, as average precision. Every curve rises towards the " +
    "end, where the patterns were defined, so compare patterns with each other.",
};

const METHODS = {
  patterns: PATTERNS,
  causal: CAUSAL,
  bottleneck: BOTTLENECK,
  min_entropy: MIN_ENTROPY,
  shortcuts: SHORTCUTS,
};

/** A method of the user's own has no glossary. */
export function methodGlossary(method) {
  return Object.hasOwn(METHODS, method) ? METHODS[method] : {};
}

/** What a word means for a method, if that is known. */
export function methodMeaning(method, word) {
  const glossary = methodGlossary(method);
  const spelling = [word, word.toLowerCase()].find((candidate) => Object.hasOwn(glossary, candidate));
  return glossary[spelling];
}
