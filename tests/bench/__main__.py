import importlib
import sys
import time

from bench import NAMES

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"no benchmark named {', '.join(sorted(unknown))}; there are {', '.join(NAMES)}")

missed = 0
for name in sys.argv[1:] or NAMES:
    print(name, flush=True)
    began = time.monotonic()
    for what, figure, target, met in importlib.import_module(f"bench.{name}").measure():
        verdict = "" if not target else "met" if met else "MISSED"
        print(f"  {verdict:6} {what}: {figure}" + f" (target: {target})" * bool(target), flush=True)
        missed += verdict == "MISSED"
    print(f"  {name} took {time.monotonic() - began:.0f} s", flush=True)
sys.exit(bool(missed))
