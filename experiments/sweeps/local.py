"""A sweep with no account: Optuna chooses, and each trial is a training process.

The study is a journal file, so workers on any machine that sees the folder can share it. A worker
holds a lock on its trial; a running trial whose lock is free has lost its worker, and is resumed.
"""

import logging
import math
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from ...acoustics.errors import Stopped
from ...inference.model_files import FILE_NAME
from ..config import as_overrides
from ..processes import soundfence_command
from ..runs import Run
from .spec import Spec
from .trials import record, scores, trial_folder

POLL_SECONDS = 0.5
RANDOM_STARTS = 4

log = logging.getLogger(__name__)


class LocalSweep:
    def __init__(self, run: Run, spec: Spec, count: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.run, self.spec, self.count = run, spec, count
        self.stopping = threading.Event()
        (run.folder / "trials").mkdir(exist_ok=True)

    def work_with(self, environments: list[dict[str, str]]) -> None:
        received = []

        def stop(number: int, _: Any) -> None:
            received.append(number)
            self.stopping.set()

        handlers = {
            number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            with ThreadPoolExecutor(len(environments)) as pool:
                list(pool.map(self._work, environments))
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if received:
            log.info("Stopped. The same command with --out %s continues it.", self.run.folder)
            raise Stopped(received[0])

    def _study(self) -> optuna.Study:
        bracket = self.spec.hyperband()
        return optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(self.run.folder / "study.journal"))),
            study_name="sweep",
            direction="maximize" if self.spec.maximize else "minimize",
            pruner=optuna.pruners.SuccessiveHalvingPruner(
                min_resource=bracket[0], reduction_factor=bracket[1]
            )
            if bracket
            else optuna.pruners.NopPruner(),
            load_if_exists=True,
        )

    def _lock(self, number: int) -> FileLock:
        return FileLock(self.run.folder / "trials" / f".{number}.lock", blocking=False)

    def _claim(self) -> tuple[optuna.Trial, FileLock] | None:
        with FileLock(self.run.folder / ".study.lock"):
            study = self._study()
            number = len(study.trials)
            # Seeded by the trial, so that a sweep that continues does not repeat its first draws.
            starts = RANDOM_STARTS if self.spec.content["method"] == "bayes" else self.count
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=starts, seed=number)
            for earlier in study.get_trials(states=[TrialState.RUNNING]):
                try:
                    (lock := self._lock(earlier.number)).acquire()
                except Timeout:
                    continue
                # The journal numbers its one study's trials as the study does.
                trial = optuna.Trial(study, earlier.number)
                break
            else:
                if number >= self.count:
                    return None
                (lock := self._lock(number)).acquire()
                trial = study.ask()
            if "values" not in trial.user_attrs:
                trial.set_user_attr("values", self._choose(trial))
            return trial, lock

    def _choose(self, trial: optuna.Trial) -> dict[str, Any]:
        if self.spec.content["method"] == "grid":
            return self.spec.grid_point(trial.number)
        values = {}
        for key, one in self.spec.parameters.items():
            if one.values and "probabilities" not in one.spec:
                places = tuple(range(len(one.values)))
                values[key] = one.values[trial.suggest_categorical(key, places)]
            else:
                values[key] = one.at(trial.suggest_float(key, 0, 1))
        return values

    def _work(self, environment: dict[str, str]) -> None:
        while not self.stopping.is_set() and (claimed := self._claim()):
            trial, lock = claimed
            try:
                self._run_trial(trial, environment)
            finally:
                lock.release()

    def _run_trial(self, trial: optuna.Trial, environment: dict[str, str]) -> None:
        folder, values = (
            trial_folder(self.run.folder, f"{trial.number:03}"),
            trial.user_attrs["values"],
        )
        overrides = [
            f"wandb.group=sweep-{self.run.id}",
            *self.spec.overrides,
            *as_overrides(values),
            "test=false",
        ]
        if (folder / "run.json").exists():
            command = soundfence_command("train", "--resume", folder)
        else:
            shutil.rmtree(folder, ignore_errors=True)  # killed before it had anything to keep
            command = soundfence_command("train", self.spec.config, *overrides, "--out", folder)
        record(folder, values, "running")
        output = folder.with_suffix(".log")
        with output.open("a") as file:
            process = subprocess.Popen(
                command, env=environment, stdout=file, stderr=file, stdin=subprocess.DEVNULL
            )
            pruned = self._watch(process, trial, folder)
        value = [(0, math.nan), *scores(folder, self.spec.metric)][-1][1]
        if not process.returncode and math.isfinite(value):
            state, error = "finished", ""
        elif pruned:
            state, error = "stopped early", ""
        elif self.stopping.is_set():
            record(folder, values, "interrupted")
            return
        else:
            state, error = "failed", ["", *output.read_text(errors="replace").splitlines()][-1]
            error = error if process.returncode else f"{self.spec.metric} is not a number."
        record(folder, values, state, error)
        outcome = {"finished": TrialState.COMPLETE, "stopped early": TrialState.PRUNED}
        trial.study.tell(
            trial, value if state == "finished" else None, outcome.get(state, TrialState.FAIL)
        )
        log.info(
            "Trial %d of %d %s: %s",
            trial.number + 1,
            self.count,
            state,
            error or f"{self.spec.metric} {value:.4g}",
        )

    def _watch(self, process: subprocess.Popen, trial: optuna.Trial, folder: Path) -> bool:
        """Waits for the trial to end. True if hyperband ended it."""
        reported, pruned = len(trial.study.trials[trial.number].intermediate_values), False
        while process.poll() is None and not pruned and not self.stopping.wait(POLL_SECONDS):
            for _, value in scores(folder, self.spec.metric)[reported:]:
                reported += 1
                trial.report(value, reported)
                pruned = pruned or trial.should_prune()
        # A trial that has saved its model is about to finish anyway.
        if process.poll() is None and not (folder / FILE_NAME).exists():
            process.terminate()
        process.wait()
        return pruned
