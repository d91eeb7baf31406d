import pytest
import torch

from hint_lightning import ConceptHierarchy, HintWarning, LayerResult, explain
from hint_lightning.language.describer import answers, shares, standing
from hint_lightning.reporting.hint import report
from hint_lightning.synthetic.colour_words import ColourWords, tinted_batches
from tests.language.planted import colour_copier, tinted_loader
from tests.language.test_names import QUIET, fitted


def explained(loader, **options):
    return explain(colour_copier(), loader, layers="copy", language_model=ColourWords(), **QUIET, **options).result


def test_a_terms_standing_is_measured_against_the_references_whatever_the_images_level():
    image, references = torch.tensor([[1.0, 0.0]]), torch.tensor([[0.1, 0], [0.2, 0], [0.3, 0]])
    terms = torch.tensor([[0.5, 0], [0.39, 0], [0.2, 0]])
    for level in (0, -0.4):
        found = standing(image, terms + level, references + level)
        assert found[0].tolist() == pytest.approx([3, 1.9, 0, -1, 0, 1], abs=1e-4)
    assert answers(found, 3).tolist() == [[1, -1, 0]]
    assert shares(found[:, 2:], 1).item() == pytest.approx(1 / (2 + 1 / torch.e + torch.e), abs=1e-4)


def test_a_phrase_needs_no_labels_and_is_read_from_the_planted_neuron():
    with pytest.warns(HintWarning, match="too few to judge a change: 'a giraffe'"):
        result = explained(tinted_batches(), phrases=["green", "a giraffe"])
    assert result.concepts == ["green", "a giraffe"]
    assert result.score("green").readability > 0.99
    assert result.top_neurons("green", 1) == [1]
    assert result.score("a giraffe").readability != result.score("a giraffe").readability
    picture = torch.zeros(1, 3, 8, 8)
    picture[:, 1, :4] = 1
    mask = result.concept_maps(colour_copier(), picture, "green")[0] > 0.5
    assert mask[:3].all()
    assert not mask[5:].any()


def test_a_layer_without_the_colour_cannot_read_the_phrase():
    score = explained(tinted_batches(), phrases=["green"], neurons=[4]).score("green")
    assert score.readability_low < 0.5 < score.readability_high


@pytest.mark.parametrize("regions", [None, "saliency"])
def test_phrases_stand_beside_the_classes_and_a_hierarchy_may_group_them(regions):
    result = explained(tinted_loader(), phrases=["red", "blue"], hierarchy={"purple": ["red", "blue"]}, regions=regions)
    assert set(result.concepts) == {"poppy", "lawn", "sky", "purple", "red", "blue"}
    assert set(result.phrases) == {"purple", "red", "blue"}
    assert result.score("lawn").readability > 0.95


def test_phrases_are_not_counted_among_the_classes_that_are_left_out():
    batches = [(images, torch.arange(len(images)) % 40) for images in torch.cat(tinted_batches()).split(40)]
    classes = [f"class {label}" for label in range(40)]
    with pytest.warns(HintWarning, match="of the 40 classes"):
        explained(batches, phrases=["red", "blue"], hierarchy=ConceptHierarchy.flat(classes))


def test_phrases_are_followed_through_training_and_shown_as_model_labelled(tmp_path):
    history = fitted(tmp_path, phrases=["red"], language_model=ColourWords())[0].history
    assert history.changes("net.copy")["red"].verdict == "alike"
    result = LayerResult.from_record(history[-1].result.to_record())
    assert (result.model_labelled, result.phrases) == (True, ("red",))
    assert "Model-labelled, by a language model: 'red'" in report(history[-1]).tables["net.copy/top_neurons"].caption
    for table in (result.to_dataframe(), history.to_dataframe()):
        assert set(table.query("model_labelled")["concept"]) == {"red"}
    assert not explain(colour_copier(), tinted_loader(), layers="copy", **QUIET).result.model_labelled


def test_a_phrase_that_the_model_is_often_unsure_of_gets_a_warning():
    images = torch.cat(tinted_batches())
    images[:160, 0] = 0.24 + 0.02 * images[:160, 0]
    with pytest.warns(HintWarning, match="For 'red', the language model is unsure") as told:
        explained(list(images.split(32)), phrases=["red", "green"])
    assert not [warning for warning in told if "have no label" in str(warning.message)]
