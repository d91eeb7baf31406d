import ast
from collections import Counter
from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too."""
    graph = grimp.build_graph("hint_lightning", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100


def test_no_two_classes_share_a_name(request):
    trees = [ast.parse(path.read_text()) for path in request.config.rootpath.glob("hint_lightning/**/*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_only_the_network_can_run_a_users_model(request):
    graph = grimp.build_graph("hint_lightning", cache_dir=None)
    assert graph.find_modules_that_directly_import("hint_lightning.model.scope") == {"hint_lightning.model.network"}
    package = request.config.rootpath / "hint_lightning"
    callers = [path for path in package.glob("**/*.py") if "call.run(" in path.read_text()]
    assert callers == [package / "model" / "network.py"]
