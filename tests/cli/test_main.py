import io
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

import setaudit
from setaudit.cli import streams
from setaudit.options.commands import COMMANDS
from tests.support.shell import run


@pytest.fixture(autouse=True)
def model(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return samples / "shapes_max.onnx"


def in_new_process(line, blocked=(), **settings):
    """Run the program with some packages made unimportable. It lists what it imported on stderr."""
    script = (
        "import sys; from setaudit.cli.main import main\n"
        f"sys.modules.update(dict.fromkeys({list(blocked)}))\n"
        f"code = main({line.split()})\n"
        "print(*(name for name, module in sys.modules.items() if module), file=sys.stderr); sys.exit(code)"
    )
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **settings)


def test_version():
    done = subprocess.run([sys.executable, "-m", "setaudit", "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"setaudit {setaudit.__version__}\n")


def test_help_imports_nothing_heavy():
    done = in_new_process("--help")
    assert done.returncode == 0 and all(command in done.stdout for command in COMMANDS)
    assert not {"numpy", "onnx", "torch"} & set(done.stderr.split())


def test_bound_on_onnx_imports_only_what_it_needs(model):
    done = in_new_process(f"bound {model}")
    assert done.returncode == 0
    assert not {"torch", "ot", "numba", "scipy", "matplotlib", "pydantic"} & set(done.stderr.split())


def test_without_torch_onnx_works_and_torchscript_gets_the_install_command(model, samples):
    done = in_new_process(f"audit {model} {samples}/shapes.npz --sample 6 --json -", blocked=["torch"])
    assert done.returncode == 0 and '"status": "error"' not in done.stdout
    done = in_new_process(f"bound {model.with_suffix('.pt')}", blocked=["torch"])
    assert done.returncode == 2 and "pip install" in done.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    done = run(f"{command} --help")
    assert done.code == 0 and not re.search(r"<(str|bool|int|list)", done.out)
    assert done.out.index("Most used") < done.out.index("--html") < done.out.index("--junit")


def test_completion_offers_choices():
    words = {
        "_SETAUDIT_COMPLETE": "complete_bash",
        "COMP_WORDS": "setaudit probe --metric ha",
        "COMP_CWORD": "3",
    }
    assert in_new_process("", env={**os.environ, **words}).stdout.split() == ["hausdorff", "hard-gw"]


def test_a_box_with_a_negative_end_works_as_typed(model):
    done = run(f"bound {model} --box -1,1 --json -")
    assert (done.code, done.json["settings"]["box"], done.err) == (0, "-1,1", "")


def test_commands_run_bare_and_exit_1_on_a_failed_gate(model, samples):
    Path("setaudit.toml").write_text(
        f"model = '{model}'\ndata = '{samples}/shapes.npz'\nsample = 8\n"
        "[probe]\nmax-ratio = 0.001\n[perturb]\nmax-output-change = 0"
    )
    assert run("probe --metric hausdorff").code == 1
    assert run("probe --metric hausdorff --max-ratio 1e9").code == 0
    assert run("perturb").code == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("probe", "probe needs MODEL"),
        ("bound missing.onnx", "missing.onnx"),
        ("bound {model} --size many", "--size takes a whole number"),
        ("bound {model} --sise 3", "--size"),
        ("bound {model} --json - --markdown -", "would overwrite the output of --json"),
        ("bound {model} --json {model}", "would overwrite an input"),
        ("bound {model} --html .", "it is a folder"),
        ("bound {model} --config missing.toml", "missing.toml"),
    ],
)
def test_bad_usage_exits_2_with_a_message(model, words, message):
    done = run(words.format(model=model))
    assert (done.code, done.out) == (2, "")
    assert message in done.err and "Traceback" not in done.err


@pytest.mark.parametrize(
    ("error", "code"),
    [(KeyError("x"), 4), (EOFError(), 4), (setaudit.InternalError("x"), 4), (KeyboardInterrupt(), 130)],
)
def test_a_crash_is_never_taken_for_a_failed_gate(monkeypatch, error, code):
    def crash(*arguments, **options):
        sys.stdout.write("stray")
        raise error

    monkeypatch.setattr("setaudit.commands.inspect.run.inspect", crash)
    done = run("inspect model.onnx --json -")
    assert (done.code, done.out) == (code, "")
    assert "Traceback" not in done.err


def test_a_log_hears_only_of_slow_work(monkeypatch):
    log, start = io.StringIO(), time.monotonic()
    with streams.progress_listener(log)("Distances", 2000) as advance:
        advance(500)
        monkeypatch.setattr(time, "monotonic", lambda: start + 60)
        advance(500)
    assert log.getvalue() == "Distances: 1,000 of 2,000, about 2 minutes left\n"


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = io.StringIO()
    screen.isatty = lambda: True
    with streams.progress_listener(screen)("[b]Distances", 4) as advance:
        advance(2)
    assert "[b]Distances" in screen.getvalue() and "50%" in screen.getvalue()
