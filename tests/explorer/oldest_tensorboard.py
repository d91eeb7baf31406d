"""Train, log and serve in one process, and print as JSON what the server gives. The argument is a scratch folder."""

import json
import sys
import time
from urllib.request import urlopen

from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard import __version__, program

from tests import tiny
from tests.reporting import changed_tensorboard


def get(route):
    with urlopen(address + route) as response:
        return response.read()


for change in changed_tensorboard.CHANGES:
    changed_tensorboard.check(change, f"{sys.argv[1]}-changed")

logger = TensorBoardLogger(sys.argv[1])
logger.log_hyperparams({"rate": 0.1})
tiny.fit(sys.argv[1], [tiny.hint(strict=True)], logger=logger, max_epochs=1)

server = program.TensorBoard()
server.configure(logdir=sys.argv[1], host="localhost", port=0, load_fast="false")
address, deadline = server.launch(), time.monotonic() + 60
while not json.loads(get("data/plugin/images/tags")) and time.monotonic() < deadline:
    time.sleep(0.2)

(run,) = json.loads(get("data/plugin/concepts/data/runs"))["runs"]
found = {
    "version": __version__,
    "tab": json.loads(get("data/plugins_listing"))["concepts"],
    "script": get("data/plugin/concepts/static/tensorboard.js").decode(),
    "frame": json.loads(get(f"data/plugin/concepts/data/frame?run={run['id']}&layer=net.late&snapshot=0")),
    "tags": {kind: str(json.loads(get(f"data/plugin/{kind}/tags"))) for kind in ("scalars", "images", "text")},
}
print(json.dumps(found))
