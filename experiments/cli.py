"""The command line. Commands import what they need as they run, so that --help answers at once."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ..acoustics import InputError, Layout
from ..acoustics.errors import Stopped, require
from ..acoustics.files import protect_inputs, to_json
from .printing import print_results, print_table

app = typer.Typer(
    help="Locate a talker from scattered microphones, and fence speech by zone.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

MODELS = "default, a name that needs no training, a run folder or a model file."
ConfigName = Annotated[
    str, Argument(metavar="CONFIG", help="Such as localize/paper or fence/poster, or a YAML file.")
]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Changes to the config.")
]
ModelArgument = Annotated[str, Argument(metavar="MODEL", help=MODELS)]
ModelOption = Annotated[str, Option(help=MODELS)]
RecordingPath = Annotated[
    Path, Argument(help="A multichannel file, or a folder with a file per microphone.")
]
LayoutFile = Annotated[Path, Option(help="The YAML file with the microphones' positions.")]
Out = Annotated[Path | None, Option(help="A new or empty folder. Default: one under runs/.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]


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


@app.command()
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
    from .config import load_config
    from .train import resumed_config, train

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


@app.command()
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
    from .evaluate import evaluate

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


@app.command()
def simulate(
    config: ConfigName,
    out: Annotated[Path, Option(help="A new or empty folder.")],
    overrides: Overrides = None,
    count: Annotated[
        int | None, Option(min=1, help="Default: data.test_scenes if you set it, or 4.")
    ] = None,
) -> None:
    """Write test scenes as audio, layout and truth files."""
    from .config import load_config
    from .simulate import simulate

    settings = load_config(config, overrides or [])
    asked = any(item.startswith("data.test_scenes=") for item in overrides or [])
    count = count or (settings.data.test_scenes if asked else min(4, settings.data.test_scenes))
    simulate(settings, out, count)
    print(f"{count} scenes are in {out}")


@app.command()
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
    from .sweeps import run_sweep

    folder, spec, trials = run_sweep(sweep, overrides or [], count, out, workers)
    print_table(trials, ["rank", "trial", "state", "step", spec.metric, *spec.parameters])
    require((folder / "best.yaml").exists(), f"No trial finished; their logs are in {folder}.")
    print(f"Train the best with: soundfence train {folder / 'best.yaml'}")


@app.command(hidden=True)
def trial(folder: Path, config: str, overrides: Overrides = None) -> None:
    """One trial of a W&B sweep. Its agents call this."""
    from .sweeps.hosted import run_trial

    run_trial(folder, config, overrides or [])


@app.command()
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
    out: Out = None,
) -> None:
    """Compare models over node counts and other settings, on the same scenes."""
    counts: list[int] = []
    for item in nodes.replace(" ", "").split(",") if nodes else []:
        ends = item.split("-")
        sound = len(ends) <= 2 and all(end.isdecimal() and len(end) < 5 for end in ends)
        require(sound, f"--nodes takes whole numbers, such as 4,10,30, not '{item}'.")
        counts += range(min(map(int, ends)), max(map(int, ends)) + 1)
    from .ablate import ablate

    models = [name.strip() for name in model.split(",")]
    run, rows = ablate(config, models, counts, vary or [], train, overrides or [], out)
    print_results(rows, ["model", "nodes", *run.metrics()["varied"]], run.metrics()["speech"])
    print(f"The table is {run.folder / 'ablation.csv'}")


@app.command()
def report(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Runs, sweeps, ablations, or folders of them.")
    ],
    out: Annotated[Path, Option(help="The HTML file to write.")],
) -> None:
    """Make one HTML page, which needs no network, from runs, sweeps and ablations."""
    from .report import write_report

    write_report(folders, out)
    print(f"The dashboard is {out}")


@app.command()
def locate(
    recording: RecordingPath,
    layout: LayoutFile,
    model: ModelOption = "default",
    window: Annotated[
        float | None, Option(help="Give a position for every this many seconds.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw the floor plan.")] = None,
    out: Annotated[Path | None, Option(help="Write the answer or track as .csv or .json.")] = None,
    json: Json = False,
) -> None:
    """Find the talker in a recording."""
    room = Layout.from_file(layout)
    from ..inference.commands import locate_file

    result = locate_file(recording, room, model, window, plot, out)
    if json:
        print(to_json(result))
        return
    for span in result.get("track", [result]):
        time = f"{span['start']:7.2f} to {span['end']:.2f} s: " if "start" in span else ""
        print(time + _describe(span))


def _describe(answer: dict[str, Any]) -> str:
    if answer["position"] is None:
        return "silence"
    within = f", within {answer['radius']:.2f} m (90 %)" if answer["radius"] >= 0 else ""
    return "x = {:.2f} m, y = {:.2f} m".format(*answer["position"]) + within


@app.command()
def fence(
    recording: Annotated[
        Path, Argument(help="A file, a folder, or - for raw 16 kHz S16_LE on standard input.")
    ],
    layout: LayoutFile,
    out: Annotated[Path | None, Option(help="The folder for <zone>.wav and activity.png.")] = None,
    model: ModelOption = "default",
    zone: Annotated[
        str | None, Option(help="With -: the zone to write to standard output.")
    ] = None,
    picture: Annotated[bool, Option(help="Draw who was active when.")] = True,
) -> None:
    """Keep the speech from each zone, and block the rest."""
    live = str(recording) == "-"
    require(live or (out and not zone), "Give --out DIR for a file; --zone is for standard input.")
    require(
        not live or str(out or "-") == "-", "Live audio goes to standard output; leave out --out."
    )
    array = Layout.from_file(layout)
    from ..inference import Fence
    from ..inference.commands import fence_file, fence_pipe

    loaded = Fence.load(model, array)
    if live:
        fence_pipe(loaded, zone, sys.stdin.buffer, sys.stdout.buffer)
    elif out:
        print(*fence_file(recording, loaded, out, picture), sep="\n")


@app.command()
def export(
    model: ModelArgument,
    layout: LayoutFile,
    out: Annotated[Path, Option(help="The ONNX file to write.")],
    int8: Annotated[bool, Option("--int8", help="Store the network's weights in 8 bits.")] = False,
) -> None:
    """Write a streaming fence for one layout as an ONNX graph."""
    array = Layout.from_file(layout)
    from ..inference import Fence
    from ..inference.export import export_onnx

    loaded = Fence.load(model, array)
    protect_inputs([out], [*array.files, loaded.model.file])
    export_onnx(loaded, out, int8)
    print(out)


@app.command()
def demo(overrides: Overrides = None, out: Out = None) -> None:
    """Train a small localizer, compare it with SRP-PHAT, and fence a mixture."""
    from .demo import demo

    demo(overrides or [], out)


@app.command()
def bench(
    only: Annotated[
        list[str] | None,
        Option(help="simulator, backends, scenes, training, localizer, fence, commands, memory."),
    ] = None,
    out: Annotated[Path | None, Option(help="Also write the figures to this JSON file.")] = None,
) -> None:
    """Time the simulator beside its peers, the networks and the commands."""
    from .benchmarks import run_benchmarks

    run_benchmarks(only or [], out)


@app.command()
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
    from .reproduce import reproduce

    print(f"The figures are in {reproduce(only or [], overrides or [], minutes, out, figures)}")


def main() -> None:
    log = logging.getLogger("soundfence")
    log.addHandler(logging.StreamHandler())
    # Every rank would say the same.
    log.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.ERROR)
    log.propagate = False
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="soundfence")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.strerror is None:
            raise
        sys.exit(f"Error: {error.filename2 or error.filename or 'A file'}: {error.strerror}.")
    except Stopped as stop:
        sys.exit(128 + stop.signal_number)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
