import runpy
from pathlib import Path

# A run is taught on the photos that `find` is tested on.
_shared = runpy.run_path(str(Path(__file__).parents[2] / "tools/conftest.py"))
discs = _shared["discs"]
no_backbone = _shared["no_backbone"]
