"""The package's shape, where the import contracts cannot see it."""

import graphlib

import grimp


def test_no_modules_import_each_other_even_inside_functions_or_for_types():
    graph = grimp.build_graph("raysearch", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100
