"""The commands that simulate, train and score."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...support.errors import require
from ...support.files import to_json
from ...support.plugins import plugin_files
from ..printing import print_results, print_table
from .options import MODELS, ConfigName, Json, ModelArgument, Out, Overrides


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Libraries and child processes print; standard output is for the result alone."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def train(
    config: ConfigName = "",
    overrides: Overrides = None,
    out: Out = None,
    resume: Annotated[
        Path | None, Option(help="Continue this run from its last checkpoint.")
    ] = None,
) -> None:
    """Train a network on scenes that are simulated as it goes."""
    require(config or resume, "Give a CONFIG, such as localize/paper, or --resume DIR.")
    same = not (out and resume) or out.resolve() == resume.resolve()
    require(same, "A resumed run stays in its own folder; leave out --out.")
    from ..config import load_config
    from ..training.resuming import resumed_config
    from ..training.train import train

    changes = overrides or []
    if resume and "=" in config:
        config, changes = "", [config, *changes]
    settings = resumed_config(resume, config, changes) if resume else load_config(config, changes)
    with _stdout_to_stderr():
        run = train(settings, out, resume)
    if run:
        metrics = run.metrics()
        rows = [
            metrics | metrics[split] | {"split": split}
            for split in ("valid", "test")
            if split in metrics
        ]
        if rows:
            print_results(rows, ["model", "split"], settings.data.speech_name)
        print(f"The run is in {run.folder}")


def evaluate(
    model: ModelArgument,
    config: ConfigName,
    overrides: Overrides = None,
    out: Out = None,
    plot: Annotated[
        Path | None, Option(help="Draw the fence: gain by a lone talker's direction.")
    ] = None,
    json: Json = False,
) -> None:
    """Score a model on a config's test scenes."""
    from ..training.evaluate import evaluate

    with _stdout_to_stderr():
        result = evaluate(model, config, overrides or [], out, plot)
    if result and json:
        print(to_json(result))
    elif result:
        rooms = [
            {"model": result["model"], "room": name, **row}
            for name, row in result.get("rooms", {}).items()
        ]
        labels = ["model", "room"] if rooms else ["model"]
        print_results(
            [result | {"room": "all"}, *(result | row for row in rooms)], labels, result["speech"]
        )


def simulate(
    config: ConfigName,
    out: Annotated[Path, Option(help="A new or empty folder.")],
    overrides: Overrides = None,
    count: Annotated[
        int | None, Option(min=1, help="Default: data.test_scenes if you set it, or 4.")
    ] = None,
) -> None:
    """Write test scenes as audio, layout and truth files."""
    from ..config import load_config
    from .simulate import simulate

    settings = load_config(config, overrides or [])
    asked = any(item.startswith("data.test_scenes=") for item in overrides or [])
    count = count or (settings.data.test_scenes if asked else min(4, settings.data.test_scenes))
    simulate(settings, out, count)
    print(f"{count} scenes are in {out}")


def sweep(
    sweep: Annotated[str, Argument(help="localize, fence, or a W&B sweep file.")],
    overrides: Overrides = None,
    count: Annotated[
        int | None, Option(min=1, help="Trials in all. Default: the file's run_cap.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The sweep's folder; an existing sweep continues.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, max=64, help="Default: one for each GPU, or core.")
    ] = None,
) -> None:
    """Search settings: on W&B when logged in, and otherwise here."""
    from ..sweeps import run_sweep

    folder, spec, trials = run_sweep(sweep, overrides or [], count, out, workers)
    print_table(trials, ["rank", "trial", "state", "step", spec.metric, *spec.parameters])
    require((folder / "best.yaml").exists(), f"No trial finished; their logs are in {folder}.")
    plugins = [word for file in plugin_files() for word in ("--plugin", str(file))]
    command = ["soundfence", *plugins, "train", str(folder / "best.yaml")]
    print(f"Train the best with: {shlex.join(command)}")


def trial(folder: Path, config: str, overrides: Overrides = None, hyperband: bool = False) -> None:
    """One trial of a W&B sweep. Its agents call this."""
    from ..sweeps.hosted import run_trial

    run_trial(folder, config, overrides or [], hyperband)


def ablate(
    config: ConfigName,
    model: Annotated[str, Option(help=f"Models, with commas between: {MODELS}")],
    overrides: Overrides = None,
    nodes: Annotated[str, Option(help="Node counts, such as 4,10,30 or 20-30.")] = "",
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=V1,V2", help="Another key to vary.")
    ] = None,
    train: Annotated[
        bool, Option("--train", help="Train the named networks, for each value.")
    ] = False,
    out: Annotated[
        Path | None, Option(help="A new or empty folder, or a stopped ablation to continue.")
    ] = None,
) -> None:
    """Compare models over node counts and other settings, on the same scenes."""
    counts: list[int] = []
    for item in nodes.replace(" ", "").split(",") if nodes else []:
        ends = item.split("-")
        sound = len(ends) <= 2 and all(end.isdecimal() and len(end) < 5 for end in ends)
        require(sound, f"--nodes takes whole numbers, such as 4,10,30, not '{item}'.")
        counts += range(min(map(int, ends)), max(map(int, ends)) + 1)
    from ..training.ablate import ablate

    models = [name.strip() for name in model.split(",")]
    run, rows = ablate(config, models, counts, vary or [], train, overrides or [], out)
    print_results(rows, ["model", "nodes", *run.metrics()["varied"]], run.metrics()["speech"])
    print(f"The table is {run.folder / 'ablation.csv'}")


def report(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Runs, sweeps, ablations, or folders of them.")
    ],
    out: Annotated[Path, Option(help="The HTML file to write.")],
) -> None:
    """Make one HTML page, which needs no network, from runs, sweeps and ablations."""
    from ..report import write_report

    write_report(folders, out)
    print(f"The dashboard is {out}")


def demo(overrides: Overrides = None, out: Out = None) -> None:
    """Train a small localizer, compare it with SRP-PHAT, and fence a mixture."""
    from .demo import demo

    demo(overrides or [], out)


def bench(
    only: Annotated[
        list[str] | None,
        Option(help="simulator, backends, scenes, training, localizer, fence, commands, memory."),
    ] = None,
    out: Annotated[Path | None, Option(help="Also write the figures to this JSON file.")] = None,
) -> None:
    """Time the simulator beside its peers, the networks and the commands."""
    from ..benchmarks import run_benchmarks

    run_benchmarks(only or [], out)


def reproduce(
    overrides: Overrides = None,
    only: Annotated[
        list[str] | None, Option(help="speed, e2esl, shipped, fences or cells. Default: all.")
    ] = None,
    minutes: Annotated[float, Option(help="The length of each training run.")] = 5,
    out: Out = None,
    figures: Annotated[
        Path | None, Option(help="The JSON file to add the figures to. Default: one in --out.")
    ] = None,
) -> None:
    """Time the simulator and training, and train both papers' networks at full size. For a GPU."""
    from ..papers.reproduce import reproduce

    print(f"The figures are in {reproduce(only or [], overrides or [], minutes, out, figures)}")
