"""A script that works under Hydra's basic launcher works under admit's."""

import json
import os
import sys
import textwrap

import pytest

from support import until
from support.project import long_unused_snapshot

soak = pytest.mark.soak
OURS = "hydra/launcher=admit"

SCRIPT = """\
import json, os, subprocess, sys, time
import hydra
from hydra.core.hydra_config import HydraConfig

def note(*facts):
    with open(os.environ["TEST_HOST"] + "/notes", "a") as file:
        file.write(json.dumps(facts) + "\\n")

{top}

@hydra.main(version_base=None, config_path={config_path!r}, config_name={config_name!r})
def main(cfg):
{task}

if __name__ == "__main__":
{bottom}
"""


def write(host, files):
    for name, text in files.items():
        path = host.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))


def script(task, top="", bottom="main()", config_path=None, config_name=None):
    task, bottom = (textwrap.indent(textwrap.dedent(code), "    ") for code in (task, bottom))
    return SCRIPT.format(**locals() | {"top": textwrap.dedent(top)})


def python(host, *words, status=0, **options):
    process = host.spawn(sys.executable, *words, **options)
    assert process.ends() == status, process.err
    return process


def notes(host):
    path = host.folder / "notes"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


UNPICKLABLE = "import threading; lock = threading.Lock()"


def test_locks_spawned_workers_and_source_code(host):
    top = f"""
        import inspect, multiprocessing
        {UNPICKLABLE}
        def double(number): return 2 * number
    """
    task = """
        with lock, multiprocessing.get_context("spawn").Pool(1) as pool:
            note(pool.map(double, [cfg.a]), inspect.getsource(double), __name__, __file__)
    """
    write(host, {"app.py": script(task, top, "main(); note('after')")})
    python(host, "app.py", "-m", OURS, "+a=4")
    source = "def double(number): return 2 * number\n"
    assert notes(host) == [[[8], source, "__main__", str(host.folder / "app.py")], ["after"]]
    host.assert_clean()


# Its other rank is started as Lightning starts it, with more overrides after `sys.argv`.
RANKS = """
    hydra_config, rank = HydraConfig.get(), os.environ.get("RANK", "0")
    folders = hydra_config.runtime.output_dir, os.getcwd()
    note(rank, cfg.a, cfg.b, hydra_config.job.num, *folders, os.environ["CUDA_VISIBLE_DEVICES"])
    if rank == "0":
        more = f'hydra.run.dir="{hydra_config.run.dir}"', "hydra.job.name=rank1"
        start = {"cwd": hydra.utils.get_original_cwd(), "env": os.environ | {"RANK": "1"}}
        subprocess.run([sys.executable, *sys.argv, *more], check=True, **start)
"""
MULTIRUN_IN_THE_CONFIG = """
    defaults: [extra, _self_, {override hydra/launcher: admit}]
    a: 0
    hydra:
      mode: MULTIRUN
      sweeper: {params: {a: "1,2"}, max_batch_size: 1}
      sweep: {dir: "it's out/${now:%S.%f}"}
      job: {chdir: true, env_set: {CUDA_VISIBLE_DEVICES: "0"}}
"""


@pytest.mark.parametrize("restart", [True, pytest.param(False, marks=soak)])
def test_ranks_get_their_own_jobs_settings_folder_and_cards(host, restart):
    files = {"conf/other.yaml": MULTIRUN_IN_THE_CONFIG, "more/extra.yaml": "b: 0"}
    write(host, {"app.py": script(RANKS), **files})
    launcher = "hydra.launcher.devices=[1]", f"hydra.launcher.restart={restart}"
    where = "-cn", "other", "--config-path=conf", "--config-dir", "more"
    process = python(host, "app.py", "b='x, ${a}'", *launcher, *where)
    (out,) = host.folder.glob("it's out/*")
    assert notes(host) == [
        [rank, number + 1, f"x, {number + 1}", number, f"{out}/{number}", f"{out}/{number}", "1"]
        for number in (0, 1)
        for rank in "01"
    ]
    assert "mode: MULTIRUN" in (out / "0/.hydra/hydra.yaml").read_text()
    assert process.out.count("hydra.job.env_set has no effect on CUDA_VISIBLE_DEVICES") == 1
    host.assert_clean()


def test_neither_env_copy_nor_the_script_overrides_the_lease(host):
    top = """
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
        at_import = os.environ["CUDA_VISIBLE_DEVICES"]
        def look(): note(at_import, os.environ["CUDA_VISIBLE_DEVICES"], os.environ["KEPT"])
    """
    task = """
        import multiprocessing
        look()
        (worker := multiprocessing.get_context("spawn").Process(target=look)).start()
        worker.join()
    """
    write(host, {"app.py": script(task, top)})
    variables = "hydra.job.env_copy=[CUDA_VISIBLE_DEVICES]", "+hydra.job.env_set.KEPT=yes"
    launcher = OURS, "hydra.launcher.devices=[1]", "hydra.launcher.quiet=true"
    process = python(host, "app.py", "-m", *launcher, *variables)
    assert notes(host) == [["1", "1", "yes"]] * 2
    assert "hydra.job.env_copy has no effect on CUDA_VISIBLE_DEVICES" in process.out
    assert "the script sets CUDA_VISIBLE_DEVICES" in process.err


CALLBACKS = """
    from hydra.experimental.callback import Callback
    from omegaconf import OmegaConf

    class Plain(Callback):
        def on_multirun_start(self, **_):
            self.state = "set at the start"
            OmegaConf.register_new_resolver("late", lambda: "resolved")
            note("multirun starts")
        def on_job_start(self, config, task_function):
            note("job starts", config.hydra.job.id, task_function.__name__, self.state)
        def on_job_end(self, job_return, **_): note("job ends", job_return.return_value)
        def on_multirun_end(self, **_): note("multirun ends")
        def on_run_start(self, **_): note("a single run starts")

    class Locked(Callback):
        def __init__(self): self.lock = __import__("threading").Lock()
        def on_job_start(self, **_): note("locked", self.lock.locked())
"""


def test_callbacks_fire_as_under_the_basic_launcher(host):
    config = """
        a: ${late:}
        hydra: {callbacks: {one: {_target_: __main__.Plain}, two: {_target_: __main__.Locked}}}
    """
    app = script("return cfg.a", CALLBACKS, config_path=".", config_name="config")
    write(host, {"app.py": app, "config.yaml": config})
    python(host, "app.py", "-m")
    basic = notes(host)
    assert ["job ends", "resolved"] in basic
    python(host, "app.py", "-m", OURS)
    assert notes(host) == basic * 2


@pytest.mark.parametrize("options", [[], ["-E"]])
def test_edits_do_not_reach_later_jobs(host, options):
    task = """
        note(VERSION, kit.version(), inspect.getsource(kit.version), cfg.b)
        while not os.path.exists("edited"):
            time.sleep(0.02)
    """
    app = script(task, "import inspect, kit; VERSION = 1", config_path=".", config_name="config")
    kit = "def version(): return 1\n"
    write(host, {"app.py": app, "kit.py": kit, "config.yaml": "b: 1"})
    os.utime(host.folder / "kit.py", (0, 0))  # Python itself misses an edit in the same second
    words = *options, "app.py", "-m", OURS, "hydra.launcher.parallel=1", "+a=1,2"
    process = host.spawn(sys.executable, *words)
    until(lambda: notes(host), what=lambda: process.err)
    edits = {"app.py": "half typed (", "kit.py": "\ndef version(): return 2", "config.yaml": "b: 2"}
    write(host, edits | {"edited": ""})
    assert process.ends() == 0, process.err
    assert notes(host) == [[1, 1, kit, 1]] * 2
    assert python(host, "-c", "import kit; print(kit.version())").out == "2\n"


def test_a_multirun_deletes_old_snapshots(host):
    old = long_unused_snapshot(host)
    write(host, {"app.py": script("note(1)")})
    python(host, "app.py", "-m", OURS)
    assert (notes(host), old.exists()) == ([[1]], False)


def test_a_multirun_in_a_submitted_job_has_that_jobs_code(host):
    app = script("note(kit.NAME, cfg.b)", "import kit", config_path=".", config_name="config")
    write(host, {"app.py": app, "kit.py": "NAME = 'old'", "config.yaml": "b: old"})
    host.hold("gate", "-n", 2)
    job_id = host.admit(
        "submit", "-n", 2, sys.executable, "app.py", "-m", OURS, "+a=1,2"
    ).out.strip()
    write(host, {"app.py": "half typed (", "kit.py": "NAME = 'new'", "config.yaml": "b: new"})
    host.finish("gate")
    host.admit("wait", job_id)
    assert notes(host) == [["old", "old"]] * 2


CONSOLE_SCRIPT = "import sys\nfrom pkg.train import main\nsys.exit(main())"
WITH_CLICK = """
    import click, sys
    from pkg.train import main

    @click.command(context_settings={"ignore_unknown_options": True})
    @click.option("--own", required=True)
    @click.argument("rest", nargs=-1)
    def cli(own, rest):
        sys.argv[1:] = rest
        main()
"""
COMMANDS = {
    "a module": ["-OX", "utf8", "-um", "pkg.train"],
    "a package": ["-O", "-Xutf8", "-m", "pkg"],
    "a console script": ["-O", "-X", "utf8", "bin/train"],
    "a console script with options of its own": ["-OX", "utf8", "bin/cli", "--own", "1"],
}


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[soak] * (kind != "a module")) for kind in COMMANDS]
)
def test_an_installed_program_is_restarted_as_it_was_started(host, kind):
    top = f"from . import kit; {UNPICKLABLE}"
    task = "note(cfg.b, lock.locked(), __debug__, sys.flags.utf8_mode, sys.path[0])"
    package = {
        "__init__.py": "",
        "__main__.py": "from .train import main; main()",
        "kit.py": "",
        "cli.py": WITH_CLICK,
        "train.py": script(task, top, config_path="conf", config_name="config"),
        "conf/__init__.py": "",
        "conf/config.yaml": "b: 1",
    }
    write(host, {f"site-packages/pkg/{name}": text for name, text in package.items()})
    write(host, {"bin/train": CONSOLE_SCRIPT, "bin/cli": "from pkg.cli import cli\ncli()"})
    env = {"PYTHONPATH": host.folder / "site-packages"}
    python(host, *COMMANDS[kind], "-m", OURS, env=env)
    first_on_path = host.folder / "bin" if "console" in kind else host.folder
    assert notes(host) == [[1, False, False, 1, str(first_on_path)]]


@soak
@pytest.mark.parametrize("command", [["app.py"], ["-m", "app"]])
def test_a_script_that_changes_folder_does_so_once(host, command):
    top = f"os.chdir('data'); {UNPICKLABLE}"
    write(host, {"app.py": script("note(os.getcwd(), lock.locked())", top), "data/file": ""})
    python(host, *command, "-m", OURS, env={"PWD": host.folder})
    assert notes(host) == [[str(host.folder / "data"), False]]


@soak
def test_helpers_that_the_script_stops_after_its_multirun_do_not_keep_a_job_alive(host):
    bottom = """
        import multiprocessing, threading
        stop = threading.Event()
        threading.Thread(target=stop.wait).start()
        worker = multiprocessing.Process(target=time.sleep, args=(600,))
        worker.start()
        server = subprocess.Popen(["sleep", "600"])
        main()
        stop.set(), worker.terminate(), server.terminate()
    """
    write(host, {"app.py": script("note('ran')", bottom=bottom)})
    python(host, "app.py", "-m", OURS)
    assert notes(host) == [["ran"]]
    host.assert_clean()


ASKS_AND_TELLS = """
    import __main__
    from dataclasses import dataclass
    from hydra.core.config_store import ConfigStore
    from hydra.core.plugins import Plugins
    from hydra.plugins.sweeper import Sweeper

    @dataclass
    class Conf:
        _target_: str = f"{__name__}.Climber"

    ConfigStore.instance().store(group="hydra/sweeper", name="climber", node=Conf)

    class Climber(Sweeper):
        def setup(self, **application):
            self.launcher = Plugins.instance().instantiate_launcher(**application)

        def sweep(self, arguments):
            best = 1
            for first in (0, 2):
                jobs = self.launcher.launch([[f"+a={best}"], [f"+a={best + 1}"]], first)
                best = max(job.return_value.value for job in jobs)
                print("types", *(type(job.return_value) is __main__.Score for job in jobs))
            print("best", best)
"""


@soak
def test_a_sweeper_chooses_each_batch_from_the_last_ones_results(host):
    top = f"""
        import dataclasses
        {UNPICKLABLE}

        @dataclasses.dataclass
        class Score:
            value: int
    """
    task = "lock.locked(); note(HydraConfig.get().job.num, cfg.a); return Score(cfg.a * 10)"
    write(host, {"app.py": script(task, top), "hydra_plugins/climber.py": ASKS_AND_TELLS})
    process = python(host, "app.py", "-m", OURS, "hydra/sweeper=climber")
    assert sorted(notes(host)) == [[0, 1], [1, 2], [2, 20], [3, 21]]
    assert process.out.count("types True True") == 2
    assert "best 210" in process.out
    assert len(list(host.folder.glob("multirun/*/*/[0-3]"))) == 4


NOT_RESTARTED = {
    "-c": ["-c", "import app; app.main()"],
    "a profiler": ["-m", "cProfile", "-o", os.devnull, "app.py"],
    "a debugger": ["-m", "pdb", "-c", "continue", "app.py"],
    "a test": ["test_app.py"],
    "another package": ["site-packages/tool.py"],
}
A_TEST = """
    import app, sys, unittest

    class Test(unittest.TestCase):
        def test(self): app.main()

    unittest.main(argv=sys.argv[:1])
"""


@soak
@pytest.mark.parametrize("caller", NOT_RESTARTED)
def test_a_caller_that_is_not_the_users_script_is_not_started_again(host, caller):
    tool = "import sys; sys.path.insert(0, '.'); import app; app.main()"
    app = script("note(os.environ['ADMIT_TRIAL'])", config_path=str(host.folder))
    write(host, {"app.py": app, "test_app.py": A_TEST, "site-packages/tool.py": tool})
    process = python(host, *NOT_RESTARTED[caller], "-m", OURS)
    assert notes(host) == [["0"]], process.err
    assert "the task goes to its jobs by pickle, because" in process.out


@soak
def test_a_task_that_can_be_neither_restarted_nor_pickled_is_one_message(host):
    write(host, {"app.py": script("lock.locked()", UNPICKLABLE)})
    process = python(host, "app.py", "-m", OURS, "hydra.launcher.restart=false", status=1)
    assert "admit: the task can't be pickled (cannot pickle" in process.err
    assert "Traceback" not in process.err
    host.assert_clean()


@soak
def test_each_of_two_multiruns_runs_its_own_task(host):
    bottom = "main(); hydra.main(version_base=None)(lambda cfg: note('second', cfg.a))()"
    write(host, {"app.py": script("note('first', cfg.a)", bottom=bottom)})
    python(host, "app.py", "-m", OURS, "+a=1")
    assert notes(host) == [["first", 1], ["second", 1]]


@soak
def test_a_script_that_runs_only_once_is_told_what_to_set(host):
    bottom = "if not os.path.exists('began'): open('began', 'w').close(); main()"
    write(host, {"app.py": script("note('ran')", bottom=bottom)})
    process = python(host, "app.py", "-m", OURS, status=1)
    assert "did not call __main__.main; if it can run only once, give hydra.launcher" in process.err
    (host.folder / "began").unlink()
    python(host, "app.py", "-m", OURS, "hydra.launcher.restart=false")
    assert notes(host) == [["ran"]]


@soak
def test_a_run_without_m_takes_no_lease(host):
    write(host, {"app.py": script("note(os.environ.get('ADMIT_LEASE'))")})
    python(host, "app.py", OURS)
    assert notes(host) == [[None]]
