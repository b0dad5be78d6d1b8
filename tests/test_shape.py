"""The package's shape, where the import contracts cannot see it."""

import graphlib

import grimp

from tests.support.corpus import ROOT


def test_no_modules_import_each_other_even_inside_functions_or_for_types():
    graph = grimp.build_graph("raysearch", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def test_no_folder_is_a_warehouse():
    folders = {path.parent for path in (ROOT / "raysearch").rglob("*.py")}
    lines = {own.name: sum(len(path.read_text().splitlines()) for path in own.glob("*.py")) for own in folders}
    assert {name: count for name, count in lines.items() if count > 2000} == {}
