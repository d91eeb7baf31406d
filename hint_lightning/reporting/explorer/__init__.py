"""The explorer: one page, shown as a TensorBoard tab or written as a single file.

The page asks for *parts* of runs by name. `catalogue` finds the runs and hands each request to `hint_run` or
`method_run`; `plugin` answers over HTTP, and `offline` writes the answers into the file.

TensorBoard imports `plugin` at every start, so neither it nor `catalogue` may import torch.
"""

from pathlib import Path

STATIC = Path(__file__).with_name("static")
