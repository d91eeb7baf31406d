import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, Subset
from torchvision import transforms

from hint_lightning import (
    ConfigurationError,
    HintCallback,
    HintWarning,
    draw_circuit,
    draw_reliance,
    explain,
    load_history,
    name_neurons,
    trace_circuit,
)
from hint_lightning.reporting import hint_tables
from hint_lightning.reporting.hint import report
from hint_lightning.synthetic.colour_words import WORDS, ColourWords, tinted_batches
from tests import scripts, tiny
from tests.language.planted import NAMES, Counting, colour_copier, tinted_loader

MEAN, STD = (0.2, 0.5, 0.7), (0.1, 0.2, 0.4)
QUIET = {"permutations": 4, "progress": False}


def texts(names):
    return [name.text for name in names.values()]


def named(loader, language=None, layer="copy", **options):
    options = {"vocabulary": WORDS, "language_model": language or ColourWords(), "progress": False, **options}
    return name_neurons(colour_copier(), loader, layer, **options)


def fitted(folder, val=None, max_epochs=2, **options):
    hint = HintCallback("net.copy", permutations=4, strict=True, **options) if options else None
    torch.manual_seed(0)
    trainer = tiny.trainer(folder, [hint] if hint else [], max_epochs=max_epochs)
    train = DataLoader(tinted_loader(64, seed=1).dataset, 32, shuffle=True)
    trainer.fit(module := tiny.Module(colour_copier()), train, val or tinted_loader())
    return hint, module


def test_planted_neurons_get_their_names_from_thousands_of_words_with_or_without_labels():
    assert texts(named(tinted_batches(), vocabulary=None)) == NAMES
    assert texts(named(tinted_loader(), layer="head")) == list(WORDS)


def test_a_vocabulary_without_the_right_word_gives_no_clear_name():
    assert texts(named(tinted_batches(), vocabulary=["green"]))[:3] == ["no clear name", "green", "no clear name"]


def test_explain_gives_the_names_of_name_neurons_for_the_chosen_channels_and_any_batch_size():
    options = {"names": True, "vocabulary": WORDS, "language_model": ColourWords(), "max_images": 250, **QUIET}
    found = explain(colour_copier(), tinted_loader(batch_size=7), layers="copy", neurons=[1, 3], **options).result.names
    expected = named(tinted_loader(), max_images=250)
    assert {n: own.terms for n, own in found.items()} == {n: expected[n].terms for n in (1, 3)}
    assert found[3].correlation == pytest.approx(expected[3].correlation, abs=1e-3)


def test_a_run_looks_at_each_image_and_term_once_frees_the_model_and_trains_the_same(tmp_path):
    language = Counting()
    hint, module = fitted(tmp_path, names=True, phrases=["red"], language_model=language)
    assert len(language.seen) == 320
    assert set(language.read.values()) == {1}
    assert {"poppy", "striped"} <= set(language.read)
    assert not language.is_loaded
    tiny.assert_same_weights(module, fitted(tmp_path / "plain")[1])
    stored = load_history(tmp_path)
    assert texts(stored.baseline.result.names) == NAMES
    assert [texts(snapshot.result.names)[:3] for snapshot in stored] == [list(WORDS)] * 2
    assert texts(pickle.loads(pickle.dumps(hint.history[-1].result.names))) == texts(stored[-1].result.names)


def test_random_validation_images_are_looked_at_again_with_a_warning(tmp_path):
    data = tinted_loader().dataset
    val = DataLoader(data, 64, collate_fn=lambda items: [torch.rand(64, 3, 8, 8), torch.stack([y for _, y in items])])
    with pytest.warns(HintWarning, match="keeps meeting images"):
        fitted(tmp_path, val, max_epochs=3, names=True, vocabulary=WORDS, language_model=(language := Counting()))
    assert len(language.seen) == 3 * 320


def test_names_are_no_part_of_a_runs_identity():
    assert HintCallback(names=True, language_model=ColourWords()).state_key == HintCallback().state_key
    assert HintCallback(phrases=["red"]).state_key != HintCallback(phrases=["blue"]).state_key


def test_names_appear_wherever_neurons_do(tmp_path):
    hint, module = fitted(tmp_path, max_epochs=1, names=True, vocabulary=WORDS, language_model=ColourWords())
    plain = fitted(tmp_path / "plain", max_epochs=1, seed=0)[0].history[-1]
    snapshot, result = hint.history[-1], hint.history[-1].result
    found, without = report(snapshot), report(plain)
    assert "0 red" in found.tables["net.copy/top_neurons"].rows[0][4]
    assert "0 red" in found.tables["net.copy/top_neurons"].rows[0][5]
    assert [0, "red"] in [row[:2] for row in found.tables["net.copy/names"].rows]
    assert "net.copy/names" not in without.tables
    assert hint_tables.emergence(hint.history, "net.copy").rows[1][-1] == "green"
    assert set(result.to_dataframe().query("neuron == 2")["name"]) == {"blue"}
    for tag in ("shapley", "shapley_sankey", "reliance"):
        assert found.pictures[f"net.copy/{tag}"].draw() != without.pictures[f"net.copy/{tag}"].draw()
    assert draw_reliance(result, "poppy") != draw_reliance(plain.result, "poppy")
    circuit, bare = (
        trace_circuit(module, tinted_loader(), "poppy", ["net.copy", "net.later"], names=names, progress=False)
        for names in (snapshot, None)
    )
    assert circuit.to_dataframe()["lower_name"][0] == "red"
    assert draw_circuit(circuit) != draw_circuit(bare)


@pytest.mark.filterwarnings("error::hint_lightning.HintWarning")
@pytest.mark.parametrize("how", ["told", "transform", "bytes"])
def test_the_language_model_sees_the_images_as_they_were(how):
    normalise, language = transforms.Normalize(MEAN, STD), Counting()
    data = tinted_loader(change=(lambda x: (255 * x).round().byte()) if how == "bytes" else normalise).dataset
    if how == "transform":
        data.transform = transforms.Compose([transforms.ToTensor(), transforms.Compose([normalise])])
    options = {"told": {"normalisation": (MEAN, STD)}, "bytes": {"logits_fn": lambda net, x: net(x / 255)}}.get(how, {})
    named(DataLoader(Subset(data, range(320)), 32), language, **options)
    assert (torch.stack(language.seen) - 255 * torch.cat(tinted_batches())).abs().max() <= 0.51


@pytest.mark.parametrize(("mean", "std"), [(MEAN, STD), (0.5, 0.5), (0.13, 0.31)])
def test_an_undeclared_normalisation_is_found_by_the_bytes_that_it_gives(mean, std):
    pixels = torch.randint(256, (64, 3, 8, 8), generator=torch.Generator().manual_seed(0))
    language = Counting()
    named([transforms.Normalize(mean, std)(pixels / 255)], language)
    assert torch.stack(language.seen).equal(pixels.byte())


def test_a_normalisation_that_nothing_shows_is_refused_and_so_is_a_wrong_one():
    loader, language = tinted_loader(batch_size=160, change=transforms.Normalize(MEAN, STD)), Counting()
    with pytest.raises(ConfigurationError, match="pass normalisation="):
        named(loader)
    named(loader, language, normalisation=(MEAN, STD))
    assert (torch.stack(language.seen) - 255 * torch.cat(tinted_batches())).abs().max() < 1
    with pytest.raises(ConfigurationError, match="does not fit the images"):
        named(loader, normalisation=(0.5, 0.5))
    with pytest.raises(ConfigurationError, match="as if nothing had normalised"):
        named(tinted_loader(), normalisation=(0.5, 0.5))
    named(tinted_loader(), normalisation=(0, 1))
    bright = tinted_loader()
    bright.dataset.transform = transforms.Normalize(0.5, 0.5)
    named(bright, normalisation=(0.5, 0.5))


def test_few_images_get_a_warning():
    with pytest.warns(HintWarning, match="only 40 images"):
        named(tinted_batches(40))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["dog"]}, "Terms go in vocabulary="),
        ({"vocabulary": ["dog"]}, "needs names=True"),
        ({"normalisation": (0.5, 0.5)}, "needs names=True or phrases="),
        ({"names": True, "normalisation": (0.5, 0)}, "std above 0"),
        ({"names": True, "normalisation": (0.4, 0.5, 0.6)}, r"must be \(mean, std\)"),
        ({"names": True, "language_model": 3}, "a hub name, a folder"),
        ({"phrases": "striped"}, "phrases must be a list"),
        ({"phrases": []}, "from 1 to"),
        ({"phrases": ["red"], "attributes": ["odd"]}, "cannot be followed together"),
    ],
    ids=str,
)
def test_wrong_options_are_refused_at_once(options, message):
    with pytest.raises(ConfigurationError, match=message):
        HintCallback(**options)


def test_inputs_that_are_no_pictures_are_refused():
    with pytest.raises(ConfigurationError, match="grey or colour pictures"):
        name_neurons(
            torch.nn.Sequential(torch.nn.Conv2d(5, 2, 1)), [torch.rand(4, 5, 8, 8)], "0", language_model=ColourWords()
        )
    with pytest.raises(ConfigurationError, match="no images"):
        named([])


WITHOUT = """
import sys
import lightning  # torchmetrics asks pip whether transformers is there
sys.modules["transformers"] = None
import hint_lightning, hint_lightning.commands.name
from tests import tiny
[getattr(hint_lightning, name) for name in hint_lightning.__all__]
tiny.fit(sys.argv[1], [tiny.hint(strict=True)], max_epochs=1)
tiny.Module.training_step = lambda *batch: sys.exit("it trained")
tiny.fit(sys.argv[1], [tiny.hint(names=True)], num_sanity_val_steps=0)
"""


def test_without_the_extra_all_else_works_and_names_fail_before_training_with_the_command(tmp_path):
    ran = subprocess.run([sys.executable, "-c", WITHOUT, tmp_path], capture_output=True, text=True, check=False)
    assert "probe accuracy" in ran.stdout
    assert ran.stderr.strip().endswith("Run: pip install 'hint-lightning[language]'")


@pytest.mark.slow
def test_two_processes_give_the_names_and_phrases_of_one(tmp_path):
    scripts.run(Path(__file__).with_name("two_processes.py"), [], tmp_path)
    one, two = (load_history(tmp_path / devices)[-1].result for devices in "12")
    tiny.assert_same_result(one, two)
    assert texts(two.names) == NAMES
    assert two.names[3].correlation == pytest.approx(one.names[3].correlation, abs=1e-3)
