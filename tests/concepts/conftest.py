import shutil
import sys
from pathlib import Path

import pytest

from hint_lightning.concepts import ConceptHierarchy

DEBIAN_WORDNET = Path("/usr/share/wordnet")


@pytest.fixture(scope="session")
def imagenet():
    return ConceptHierarchy.imagenet()


@pytest.fixture(scope="session")
def wordnet_folder(tmp_path_factory):
    """An NLTK data folder made from Debian's wordnet-base and wordnet-sense-index, whose nouns equal NLTK's."""
    if not (DEBIAN_WORDNET / "index.sense").is_file():
        pytest.skip("needs Debian's wordnet-base and wordnet-sense-index")
    folder = tmp_path_factory.mktemp("nltk_data")
    corpus = folder / "corpora" / "wordnet"
    shutil.copytree(DEBIAN_WORDNET, corpus, ignore=shutil.ignore_patterns("bin", "pixmaps", "wnres"))
    (corpus / "lexnames").write_text("".join(f"{number:02d}\tfile{number}\t0\n" for number in range(45)))
    return folder


def point_nltk_at(folder, patch):
    """Give NLTK one data folder and a WordNet that it has not opened yet."""
    from nltk.corpus import CorpusReader, LazyCorpusLoader, WordNetCorpusReader

    patch.setattr("nltk.data.path", [str(folder)])
    other_languages = LazyCorpusLoader("omw-1.4", CorpusReader, r".*\.tab")
    wordnet = LazyCorpusLoader("wordnet", WordNetCorpusReader, other_languages)
    patch.setitem(vars(sys.modules["nltk.corpus"]), "wordnet", wordnet)
    return wordnet


@pytest.fixture(scope="class")
def corpus(wordnet_folder):
    with pytest.MonkeyPatch.context() as patch:
        yield point_nltk_at(wordnet_folder, patch)


@pytest.fixture
def nltk_folder(tmp_path, monkeypatch):
    """NLTK's only data folder, empty."""
    point_nltk_at(tmp_path, monkeypatch)
    return tmp_path
