"""Call one function in a fresh process: `python -m benchmarks.isolated MODULE:FUNCTION`.

Its arguments are a JSON object on standard input, and its result is the last line of standard output.
"""

import gc
import importlib
import json
import sys

if __name__ == "__main__":
    module, _, name = sys.argv[1].partition(":")
    function = getattr(importlib.import_module(f"benchmarks.{module}"), name)
    if module.startswith("peers."):
        gc.disable()  # peers keep millions of Python objects, which the collector would rescan
    print("\n" + json.dumps(function(**json.load(sys.stdin))))
