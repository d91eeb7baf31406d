"""The way through transformers, on a tiny SigLIP with random weights. One slow test has the real one."""

import gc
import json
import shutil
import weakref

import pandas as pd
import pytest
import torch
from PIL import Image
from torch.nn import functional
from torchvision.transforms.functional import to_pil_image

from hint_lightning import ConfigurationError, HintWarning, LanguageModel
from hint_lightning.cli import main
from hint_lightning.language.embeddings import image_keys
from hint_lightning.language.vocabulary import everyday_terms
from hint_lightning.synthetic.colour_words import tinted_batches

CPU = torch.device("cpu")
PIXELS = (255 * tinted_batches(4)[0]).byte()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    import sentencepiece
    import transformers

    path = tmp_path_factory.mktemp("siglip")
    pieces = {"model_prefix": str(path / "pieces"), "vocab_size": 60, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(everyday_terms()), **pieces)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.SiglipConfig(
        text_config=small | {"vocab_size": 64}, vision_config=small | {"image_size": 16, "patch_size": 8}
    )
    torch.manual_seed(0)
    transformers.SiglipModel(config).save_pretrained(path)
    pictures = transformers.SiglipImageProcessor(size={"height": 16, "width": 16})
    transformers.SiglipProcessor(pictures, transformers.SiglipTokenizer(str(path / "pieces.model"))).save_pretrained(
        path
    )
    return path


def test_similarities_are_those_of_the_models_own_forward_pass_and_release_frees_it(folder):
    from transformers import AutoModel, AutoProcessor

    language, texts = LanguageModel(folder), ["a photo of dog.", "a photo of red {car}."]
    found = language.images(PIXELS) @ language.terms(["dog", "red {car}"], CPU).T
    inputs = {"text": texts, "images": list(map(to_pil_image, PIXELS)), "padding": "max_length", "return_tensors": "pt"}
    output = AutoModel.from_pretrained(folder)(**AutoProcessor.from_pretrained(folder)(**inputs))
    expected = functional.normalize(output.image_embeds) @ functional.normalize(output.text_embeds).T
    torch.testing.assert_close(found, expected.detach(), atol=2e-3, rtol=0)
    weights = weakref.ref(language._loaded._model)
    language.release()
    gc.collect()
    assert weights() is None


def test_a_tokenizer_without_a_length_pads_as_far_as_the_text_tower_reads(folder, tmp_path):
    """SigLIP 2's states none."""
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings | {"model_max_length": 10**30}))
    found, expected = (LanguageModel(path).terms(["dog", "red fire truck"], CPU) for path in (tmp_path, folder))
    assert found.equal(expected)


def test_a_cache_serves_another_process_and_a_damaged_file_is_made_again(folder, tmp_path):
    first, second, third = (LanguageModel(folder, cache=tmp_path) for _ in range(3))
    expected = first.images(PIXELS)
    first.release()
    assert second.images(PIXELS.flip(0), on_new=pytest.fail).equal(expected.flip(0))
    next(tmp_path.rglob("*.safetensors")).write_bytes(b"cut short")
    with pytest.warns(HintWarning, match="damaged"):
        assert third.images(PIXELS).equal(expected)


def test_an_image_that_is_mirrored_or_has_one_pixel_moved_is_another_image():
    dot = torch.zeros(3, 3, 8, 8, dtype=torch.uint8)
    dot[0, :, 1, 1] = dot[1, :, 1, 2] = dot[2, :, 2, 1] = 9
    assert len(set(image_keys(torch.cat([PIXELS, PIXELS.flip(3), PIXELS.flip(2), PIXELS.flip(1), dot])))) == 19


def test_a_model_that_cannot_be_had_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigurationError, match=r"run: hf download nobody/nothing$"):
        LanguageModel("nobody/nothing").check()
    with pytest.raises(ConfigurationError, match="save_pretrained"):
        LanguageModel(tmp_path).check()


def test_the_command_writes_every_neuron_and_keeps_a_formula_as_text(folder, tmp_path, capsys):
    (tmp_path / "images" / "any").mkdir(parents=True)
    for number, image in enumerate(tinted_batches(24)[0]):
        to_pil_image(image).save(tmp_path / "images" / "any" / f"{number}.png")
    (tmp_path / "words.txt").write_text("=one\n=two\n=three\n=four\n")
    flags = [
        "name",
        "--model",
        "tests.language.planted:colour_copier",
        "--data",
        tmp_path / "images",
        "--image-size",
        8,
    ]
    flags += ["--vocabulary", tmp_path / "words.txt", "--language-model", folder, "-o", tmp_path / "names.csv"]
    with pytest.warns(HintWarning, match="only 24 images"):
        assert main([*map(str, flags), "--layer", "copy"]) == 0
    assert "of 6 neurons have a clear name" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "names.csv")
    assert table["neuron"].tolist() == list(range(6))
    assert set(table["terms"].dropna().str[:2]) == {"'="}
    assert main([*map(str, flags), "--layer", "cpy"]) == 2
    assert "Nearest names: 'copy'" in capsys.readouterr().err


@pytest.mark.slow
def test_siglip_tells_colours_apart():
    words, language = ["red", "green", "blue"], LanguageModel()
    pixels = torch.tensor([Image.new("RGB", (1, 1), word).getpixel((0, 0)) for word in words]).byte()
    similarities = language.images(pixels[:, :, None, None].expand(-1, -1, 32, 32)) @ language.terms(words, CPU).T
    assert similarities.argmax(1).tolist() == [0, 1, 2]
