"""What real devices refuse, for the stand-in to refuse too. The lists are read from the installed torch."""

import re
from functools import cache
from importlib.resources import files

import torch
import yaml

_DIFFERENTIATED = "when attempting to differentiate"
# Kernels whose names do not follow from the documented ones. torch itself replaces bilinear interpolation.
_ALSO_REFUSED = {"grid_sampler_2d_backward", "upsample_bicubic2d_backward", "upsample_linear1d_backward"}


def _plain(name):
    return name.replace("_", "").lower()


@cache
def nondeterministic():
    """The operations that `torch.use_deterministic_algorithms` documents as raising on CUDA, in `_plain` spelling."""
    text = torch.use_deterministic_algorithms.__doc__.split("operations will throw a")[1].split("In addition")[0]
    names = set(map(_plain, _ALSO_REFUSED))
    for name, condition in re.findall(r"\* :\w+:`torch[\w.]*\.(\w+)`([^*]*)", text):
        if _DIFFERENTIATED in condition:
            names.add(_plain(name) + "backward")
        elif "``" not in condition and name not in ("median", "resize_", "NLLLoss"):  # those depend on arguments
            names.add(_plain(name))
    return names


def deterministic_cuda(op, args, kwargs):
    name = op.overloadpacket.__name__
    is_refused = _plain(name) in nondeterministic() or name == "nll_loss2d_forward"
    is_refused |= name in ("median", "nanmedian") and op._overloadname == "dim"
    if is_refused and torch.get_deterministic_debug_mode() == 2:
        raise RuntimeError(f"{name} does not have a deterministic implementation")


@cache
def missing_on_mps():
    """The operations that have a kernel for CUDA, and neither one for MPS nor one for all devices."""
    text = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry["func"].split("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}
    names = set()
    for name, entry in entries.items():
        kernels = entries[entry.get("structured_delegate", name)].get("dispatch", {}) | entry.get("dispatch", {})
        keys = {key.strip() for listed in kernels for key in listed.split(",")}
        if "CUDA" in keys and "MPS" not in keys and not any(key.startswith("Composite") for key in keys):
            names.add(name)
    return names


def mps(op, args, kwargs):
    name = op.name().removeprefix("aten::")
    if name in missing_on_mps():
        raise NotImplementedError(f"The operator 'aten::{name}' is not currently implemented for the MPS device.")
    is_for_the_host = getattr(kwargs.get("device"), "type", None) == "cpu"
    if not is_for_the_host and kwargs.get("dtype") == torch.float64:
        raise TypeError("The MPS framework doesn't support float64.")
    if name == "_adaptive_avg_pool2d" and any(
        max(sides) % min(sides) for sides in zip(args[0].shape[-2:], args[1], strict=True)
    ):
        raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes.")
