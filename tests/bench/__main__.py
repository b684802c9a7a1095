import importlib
import sys
from pathlib import Path

known = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"no benchmark named {', '.join(sorted(unknown))}; there are {', '.join(known)}")

missed = 0
for name in sys.argv[1:] or known:
    print(name, flush=True)
    for what, figure, target, met in importlib.import_module(f"bench.{name}").measure():
        print(f"  {'met   ' if met else 'MISSED'} {what}: {figure} (target: {target})", flush=True)
        missed += not met
sys.exit(bool(missed))
