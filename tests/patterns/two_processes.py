"""Validate under DDP."""

import sys

from hint_lightning import PatternCallback
from tests import tiny

if __name__ == "__main__":
    tiny.validate_as_under_nccl()
    callback = PatternCallback("net.late", count=6, strict=True)
    tiny.trainer(sys.argv[1], [callback], strategy="ddp", devices=2).validate(tiny.Module(), tiny.loader())
