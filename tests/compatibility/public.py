"""The public interface: what docs/reference.md shows, and the command line's flags."""

import dataclasses
import inspect
import re
from pkgutil import resolve_name

import yaml

from hint_lightning.cli import build_parser
from tests.project.manual import PAGES, ROOT


def reference():
    """The options of each function, class and constant in the reference, by its dotted name."""
    entries = {}
    for path, options in re.findall(r"^::: (\S+)\n(?: +options: (.*))?", PAGES["docs/reference.md"], re.M):
        value = resolve_name(path)
        if inspect.ismodule(value):
            entries |= {f"{path}.{name}": {} for name in value.__all__}
        else:
            entries[path] = yaml.safe_load(options) or {}
    return entries


def _hidden_patterns():
    plugins = yaml.safe_load((ROOT / "mkdocs.yml").read_text())["plugins"]
    options = plugins[-1]["mkdocstrings"]["handlers"]["python"]["options"]
    return [pattern.removeprefix("!") for pattern in options["filters"]]


def _attributes(owner):
    """Those that a class's docstring describes or uses, and not a field that it leaves out."""
    text = owner.__doc__ or ""
    section = re.search(r"Attributes:\n(.*?)(\n\n|\Z)", inspect.cleandoc(text), re.S)
    names = set()
    if section:
        names |= set(re.findall(r"^    (\w+):", section[1], re.M))
    if dataclasses.is_dataclass(owner):
        names |= {field.name for field in dataclasses.fields(owner) if re.search(rf"[.`]{field.name}\b", text)}
    return names


def members(owner, options):
    """The attributes and methods that the reference shows of a class. It leaves out those without a docstring."""
    if "members" in options:
        methods = set(options["members"] or [])
    else:
        hidden = "|".join(["^_", *_hidden_patterns()])
        visible = [name for name in vars(owner) if not re.search(hidden, name)]
        methods = {name for name in visible if _is_documented_method(getattr(owner, name))}
    return sorted(methods | _attributes(owner) | set(options.get("inherited_members", [])))


def _is_documented_method(value):
    return (inspect.isroutine(value) or inspect.isdatadescriptor(value) or hasattr(value, "func")) and value.__doc__


def parameters(value):
    """Each as "name" or "name=default", with "*" in front if it can be given by keyword only."""
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    if is_error or not (inspect.isroutine(value) or inspect.isclass(value)):
        return []
    found = []
    for parameter in inspect.signature(value).parameters.values():
        text = parameter.name
        if parameter.kind is parameter.KEYWORD_ONLY:
            text = f"*{text}"
        if parameter.default is not parameter.empty:
            text = f"{text}={parameter.default!r}"
        if parameter.name != "self":
            found.append(text)
    return found


def flags():
    """The default and the choices of each flag."""
    found = {}
    for command, parser in build_parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                if flag not in ("-h", "--help"):
                    found[f"hint-lightning {command} {flag}"] = [f"={action.default}", *(action.choices or ())]
    return found


def interface():
    """The parameters of everything public, by its dotted name."""
    found = {}
    for path, options in reference().items():
        value = resolve_name(path)
        is_record = inspect.isclass(value) and "Attributes:" in (value.__doc__ or "")
        is_built_by_users = not is_record or f"{value.__name__}(" in value.__doc__
        found[path] = parameters(value) if is_built_by_users else []
        if inspect.isclass(value):
            for member in members(value, options):
                found[f"{path}.{member}"] = parameters(getattr(value, member, None))
    return found | flags()
