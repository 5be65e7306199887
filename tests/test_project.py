"""The project as a whole: its import order, its docs and its wheel."""

import ast
import importlib.util
import json
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from soundfence.acoustics import Layout
from soundfence.support.files import parse_yaml

ROOT = Path(__file__).parents[1]
FOLDERS = [
    "support",
    "acoustics",
    "simulators",
    "processing",
    "networks",
    "inference",
    "datamodules",
    "lightning_modules",
    "experiments",
]


def imports_of(file):
    package = ".".join(["soundfence", *file.relative_to(ROOT).parts[:-1]])
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield importlib.util.resolve_name("." * node.level + (node.module or ""), package)


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_those_above_it(folder):
    place = FOLDERS.index(folder)
    names = {name for file in (ROOT / folder).rglob("*.py") for name in imports_of(file)}
    assert {name.split(".")[1] for name in names if name.startswith("soundfence")} <= set(
        FOLDERS[: place + 1]
    )
    assert place >= FOLDERS.index("datamodules") or not {name.split(".")[0] for name in names} & {
        "lightning",
        "wandb",
        "torchmetrics",
    }


def test_scenes_know_nothing_of_networks():
    names = {name for file in (ROOT / "datamodules").rglob("*.py") for name in imports_of(file)}
    assert not any(re.match(r"soundfence\.(networks|inference)", name) for name in names)


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )


def test_the_readmes_commands_and_code_run(cli):
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines]
    for program, *arguments in commands:
        if program == "soundfence":
            assert not cli(*arguments).error
        elif program == "make":
            subprocess.run(
                ["make", "--dry-run", "-C", ROOT, *arguments], check=True, capture_output=True
            )
    names = {}
    for code in (*blocks("README.md", "python"), *blocks("docs/simulator.md", "python")):
        exec(code, names)
    talker = json.loads(Path("room/scene0000/truth.json").read_text())["talker"]
    assert names["found"].position == pytest.approx(talker[:2], abs=0.3)
    assert list(names["zones"]) == ["left", "right"] and names["responses"].shape == (1, 2, 8000)


def test_the_manuals_layout_is_valid():
    (text,) = blocks("docs/recordings.md", "yaml")
    assert Layout.from_dict(parse_yaml(text, "docs")).names == ("door", "desk", "shelf")


def test_the_demo_prints_its_table_and_leaves_a_picture_and_audio(cli):
    quick = [
        "trainer.max_steps=1",
        "data.test_scenes=1",
        "data.valid_scenes=1",
        "data.batch_size=1",
    ]
    result = cli("demo", *quick, "wandb.mode=disabled", "--out", "demo")
    assert re.findall(r"^ *(pair-map|srp-phat) +(\d+)", result.out, re.MULTILINE) == [
        ("pair-map", "10"), ("pair-map", "30"), ("srp-phat", "10"), ("srp-phat", "30"),
    ]  # fmt: skip
    assert Path("demo/room.png").exists() and Path("demo/fence/scene0000/fenced/left.wav").exists()


def test_the_docs_tables_come_from_the_results_and_their_links_lead_somewhere(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    tables = runpy.run_path(str(ROOT / "tools" / "tables.py"))
    for page in tables["pages"]():
        text = page.read_text(encoding="utf-8")
        assert tables["with_tables"](text) == text, f"run tools/tables.py for {page.name}"
        for link in re.findall(r"\]\((?!https)([^)#]+)", text):
            assert (page.parent / link).exists()


def test_the_wheel_built_from_the_sdist_works_on_its_own():
    def run(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    (wheel,) = Path("dist").glob("*.whl")
    assert wheel.stat().st_size < 10e6
    # A fresh environment that borrows the dependencies, but not the editable install.
    venv.create("env", symlinks=True)
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", wheel)
    next(Path("env").glob("lib/*/site-packages")).joinpath("deps.pth").write_text(
        sysconfig.get_path("purelib")
    )
    script = (
        "import soundfence.experiments.cli as cli, soundfence.experiments.report as report\n"
        "from soundfence.experiments.sweeps import Spec\n"
        "assert '/env/' in cli.__file__ and report.TEMPLATE.exists() and Spec.read('fence')\n"
        "for words in ['simulate fence/poster --count 1 --out s',\n"
        "    'fence s/scene0000/mixture.wav --layout s/scene0000/layout.yaml --out zones',\n"
        "    'evaluate default localize/sparse data.test_scenes=2 wandb.mode=disabled --json']:\n"
        "    cli.app(words.split(), standalone_mode=False)"
    )
    assert json.loads(run("env/bin/python", "-c", script).splitlines()[-1])["scenes"] == 2
    assert Path("zones/left.wav").exists() and "locate" in run("env/bin/soundfence", "--help")
