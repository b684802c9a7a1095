"""Starts admit's hook, and then any other `sitecustomize`. Every version of Python parses this."""

import os
import sys

_folder = os.path.dirname(__file__)
sys.path.insert(0, _folder)  # under `python -I`, the Hydra launcher runs this file by its path
try:
    if os.environ.get("ADMIT_CODE") and sys.hexversion >= 0x03080000:
        __import__("_admit_snapshot.start").start.start(os.environ["ADMIT_CODE"])
finally:
    sys.path[:] = [entry for entry in sys.path if entry != _folder]
    if __name__ == "sitecustomize":
        _own = sys.modules.pop(__name__)
        try:
            __import__(__name__)
        except ImportError as error:
            if __name__ not in str(error):
                raise
        finally:
            sys.modules.setdefault(__name__, _own)
