import importlib
import sys

from bench import NAMES

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"no benchmark named {', '.join(sorted(unknown))}; there are {', '.join(NAMES)}")

missed = 0
for name in sys.argv[1:] or NAMES:
    print(name, flush=True)
    for what, figure, target, met in importlib.import_module(f"bench.{name}").measure():
        print(f"  {'met   ' if met else 'MISSED'} {what}: {figure} (target: {target})", flush=True)
        missed += not met
sys.exit(bool(missed))
