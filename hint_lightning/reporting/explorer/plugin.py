"""The "Concepts" tab of TensorBoard."""

import json
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tensorboard.backend.http_util import Respond
from tensorboard.plugins.base_plugin import FrontendMetadata, TBContext, TBPlugin
from werkzeug.wrappers import Request, Response

from hint_lightning.reporting.explorer import STATIC
from hint_lightning.reporting.explorer.catalogue import Catalogue

_TYPES = {".js": "text/javascript", ".css": "text/css"}
_PACKED = {"matrix", "reliance", "pictures", "crops"}  # compressing these again would slow the slider


class ConceptsPlugin(TBPlugin):
    """Serves the page from a fixed list of files, and its data from a `Catalogue` of the log directory."""

    plugin_name = "concepts"

    def __init__(self, context: TBContext) -> None:
        self._catalogue = Catalogue(log_directories(context.logdir, getattr(context.flags, "logdir_spec", "")))
        threading.Thread(target=self._warm_up, name="hint_lightning warm-up").start()

    def is_active(self) -> bool:
        """Whether there is any result to show, or to tell of."""
        return bool(self._catalogue.scan() or self._catalogue.skipped)

    def frontend_metadata(self) -> FrontendMetadata:
        """Name the tab and its script. The page looks for new snapshots itself."""
        return FrontendMetadata(es_module_path="/static/tensorboard.js", tab_name="Concepts", disable_reload=True)

    def get_plugin_apps(self) -> dict[str, Callable[..., Any]]:
        """Give the routes."""
        routes: dict[str, Callable[[Request], Response]] = {"/data/runs": self._serve_runs, "/data/*": self._serve_part}
        for path in STATIC.rglob("*"):
            if path.suffix in _TYPES:
                routes[f"/static/{path.relative_to(STATIC).as_posix()}"] = partial(_serve_file, path)
        return {route: Request.application(serve) for route, serve in routes.items()}

    def _warm_up(self) -> None:
        """Import torch and read the first run while the browser is still loading TensorBoard."""
        for entry in self._catalogue.scan()[:1]:
            self._catalogue.part("overview", {"run": entry.id})

    def _serve_runs(self, request: Request) -> Response:
        return Respond(request, self._catalogue.listing(), "application/json")

    def _serve_part(self, request: Request) -> Response:
        name = request.path.rpartition("/")[2]
        part = json.dumps(self._catalogue.part(name, request.args.to_dict()))
        return Respond(request, part, "application/json", content_encoding="identity" if name in _PACKED else None)


def log_directories(logdir: str | None, spec: str | None) -> dict[Path, str]:
    """Read ``--logdir``, or ``--logdir_spec name:path,path``, as folders with their names."""
    if logdir:
        return {Path(logdir): ""}
    folders: dict[Path, str] = {}
    for item in filter(None, (spec or "").split(",")):
        name, _, path = item.partition(":")
        if path and not Path(item).is_absolute():
            folders[Path(path)] = name
        else:
            folders[Path(item)] = ""
    return folders


def _serve_file(path: Path, request: Request) -> Response:
    return Respond(request, path.read_bytes(), _TYPES[path.suffix])
