"""Importing this loads the code and kernels that a worker needs."""

import importlib

from sketchcf.settings import SearchSettings
from stream.settings import ListSettings
from stream.steps.warm_up import warm_up
from tests.faults.fleet import VARIANTS

for module in (
    "stream.cli.worker",
    "stream.worker.service",
    "stream.api.application",
    "stream.api.service",
    "structlog",
):
    importlib.import_module(module)
for settings in VARIANTS.values():
    warm_up(settings, SearchSettings(), ListSettings(), sharded=True)
