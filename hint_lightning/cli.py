"""The ``hint-lightning`` command line.

Each command has a function here that describes its flags, and a module of its name in ``commands/``, whose ``run``
gets the flags as keyword arguments.
"""

import argparse
import logging
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from hint_lightning.core.errors import ConfigurationError, StoreError

_KEEP_EVERY_EPOCH = "images=1000,text=1000"  # TensorBoard would keep ten pictures of a tag, chosen at random


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = vars(build_parser().parse_args(argv))
    command = import_module(f"hint_lightning.commands.{options.pop('command')}")
    _quieten_lightning()
    try:
        command.run(**options)
    except (ConfigurationError, StoreError, OSError) as error:
        print(f"hint-lightning: {error}", file=sys.stderr)
        return 2
    if "logdir" in options:
        print(f"\nTo see the pictures, and the Concepts tab:\n  {_tensorboard_command(options['logdir'])}")
    return 0


def build_parser() -> argparse.ArgumentParser:
    """Describe the commands and their flags."""
    parser = argparse.ArgumentParser(prog="hint-lightning", description="Watch concepts emerge in a network's neurons.")
    parser.add_argument("--version", action="version", version=version("hint-lightning"))
    commands = parser.add_subparsers(dest="command", required=True)
    _describe_demo(commands.add_parser("demo", help="train a small model offline, with a callback watching"))
    _describe_analyze(commands.add_parser("analyze", help="run HINT on saved checkpoints"))
    _describe_summary(commands.add_parser("summary", help="say what training did to each layer, even in a killed run"))
    _describe_name(commands.add_parser("name", help="name one layer's neurons in words; needs the extra 'language'"))
    _describe_layers(commands.add_parser("layers", help="list a model's layers and their shapes"))
    _describe_report(commands.add_parser("report", help="write the explorer as one HTML file that works offline"))
    return parser


def _describe_demo(demo: argparse.ArgumentParser) -> None:
    demo.add_argument("--logdir", type=Path, default=Path("logs"), help="where to write (default: logs)")
    demo.add_argument("--method", choices=["hint", "causal", "bottleneck", "min-entropy", "shortcuts"], default="hint")
    demo.add_argument("--data", type=Path, help="for hint: a folder with train/ and val/, each with a folder per class")
    demo.add_argument("--epochs", type=_positive)
    demo.add_argument("--seed", type=int, default=0)


def _describe_analyze(analyze: argparse.ArgumentParser) -> None:
    analyze.add_argument("checkpoints", type=Path, help="a checkpoint, or a folder of them")
    _add_model(analyze)
    _add_data(analyze)
    analyze.add_argument("--logdir", type=Path, default=Path("logs"), help="where to write (default: logs)")
    analyze.add_argument("--layers", nargs="+", help="default: the last three stages")
    analyze.add_argument("--hierarchy", help="a file, or a ready-made name such as imagenet or cifar100")
    analyze.add_argument("--concepts", nargs="+", help="names, or all")
    analyze.add_argument("--options", type=Path, help="a YAML file with any other options of HintCallback")
    analyze.add_argument("--no-images", action="store_false", dest="images", help="store and log none of the images")


def _describe_summary(summary: argparse.ArgumentParser) -> None:
    summary.add_argument("folder", metavar="RUN", help="the logger's folder, or any with one run in it; or a URL")
    summary.add_argument("--name", help="the callback's name, where the run had several")
    summary.add_argument("--run", help="which run, where several wrote to the folder at once")


def _describe_name(name: argparse.ArgumentParser) -> None:
    _add_model(name)
    _add_data(name)
    name.add_argument("--layer", required=True, help="as 'hint-lightning layers' lists it")
    name.add_argument("--checkpoint", type=Path, help="the weights, unless --model gives a trained model")
    name.add_argument("--vocabulary", type=Path, help="a text file with a term on each line (default: everyday words)")
    name.add_argument("--language-model", help="a hub name or a folder (default: SigLIP)")
    name.add_argument("--cache", type=Path, help="a folder that keeps the language model's embeddings for next time")
    name.add_argument("--max-images", type=_positive, default=2048, help="default: 2048")
    name.add_argument("-o", "--output", type=Path, default=Path("names.csv"), help="default: names.csv")


def _describe_layers(layers: argparse.ArgumentParser) -> None:
    _add_model(layers)
    layers.add_argument("--checkpoint", type=Path, help="supplies the arguments of a LightningModule")
    layers.add_argument("--channels", type=_positive, default=3, help="of the input (default: 3)")
    layers.add_argument("--all", action="store_true", dest="every", help="also the layers inside branches")


def _describe_report(report: argparse.ArgumentParser) -> None:
    report.add_argument("logdirs", type=Path, nargs="+", metavar="LOGDIR", help="every run in or below it is included")
    report.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="default: report.html")
    report.add_argument("--max-mb", type=_positive, default=50, help="the file's size limit (default: 50)")
    report.add_argument("--no-images", action="store_false", dest="images", help="leave out the validation images")


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", required=True, help="module:name or file.py:name of a model's class, or of a function that builds it"
    )
    parser.add_argument("--image-size", type=_positive, default=224, help="default: 224")


def _add_data(parser: argparse.ArgumentParser) -> None:
    sources = "a folder with a folder per class, or module:name of a loader, data set or DataModule"
    parser.add_argument("--data", required=True, help=sources)
    parser.add_argument("--batch-size", type=_positive, default=64)
    parser.add_argument("--device", help="default: cuda if there is one")
    parser.add_argument("--mean", type=float, nargs=3, help="for a folder of images (default: ImageNet's)")
    parser.add_argument("--std", type=float, nargs=3, help="for a folder of images (default: ImageNet's)")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1; got {text!r}")
    return int(text)


def _tensorboard_command(logdir: Path) -> str:
    """The line that opens TensorBoard. It works even if the virtual environment is not activated."""
    program = "tensorboard"
    beside_python = Path(sys.executable).with_name(program)
    if beside_python.exists():
        program = str(beside_python)
    return shlex.join([program, "--logdir", str(logdir), "--samples_per_plugin", _KEEP_EVERY_EPOCH])


def _quieten_lightning() -> None:
    """Hide advice about loaders and services that the person at the terminal did not set up."""
    warnings.filterwarnings("ignore", module=r"lightning\.")
    for package in ("lightning.pytorch", "pytorch_lightning"):  # the one imported last gets both packages' messages
        logger = logging.getLogger(f"{package}.utilities.rank_zero")
        logger.addFilter(lambda record: not re.search("Tip:|PU available|stepping batches", record.getMessage()))
