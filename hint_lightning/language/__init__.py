"""What a language model sees in images. Only `hub.py` imports transformers, and only when it is asked to load."""

from hint_lightning.language.model import LanguageModel

__all__ = ["LanguageModel"]
