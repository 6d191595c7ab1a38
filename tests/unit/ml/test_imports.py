import importlib
import pkgutil

import fewrnet.ml


def test_every_ml_module_imports():
    """Commands import these modules lazily, and mypy ignores a missing module."""
    names = [module.name for module in pkgutil.walk_packages(fewrnet.ml.__path__, "fewrnet.ml.")]
    assert "fewrnet.ml.evaluation.scoring" in names
    for name in names:
        importlib.import_module(name)
