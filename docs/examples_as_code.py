"""For mkdocstrings: show each docstring's ``Example:`` as code. By itself, it does so only for ``Examples:``."""

import re
from typing import Any

import griffe


class ExamplesAsCode(griffe.Extension):
    """Renames the section before the docstring is parsed."""

    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring is not None:
            obj.docstring.value = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.MULTILINE)
