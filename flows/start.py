"""Start calwatch with its own packages first: users have a `flows` or a `tasks` on PYTHONPATH too.

So that nothing can hide this file, it is also installed at the top level, as `_calwatch_start`.
"""

import os
import runpy
import sys
from pathlib import Path


def main(module: str = "flows.cli") -> None:
    theirs = {Path(it).resolve() for it in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    sys.path.sort(key=lambda it: Path(it).resolve() in theirs and not Path(it, "calcore").is_dir())
    if "PYTHONPATH" in os.environ:  # the server and the worker inherit it
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv.pop(1))
