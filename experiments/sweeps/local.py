"""A sweep with no account: Optuna chooses, and each trial is a training process.

The study is a journal file, so workers on any machine that sees the folder can share it. A worker
holds a lease on its trial; a running trial whose lease is free has lost its worker, and is resumed.
"""

import logging
import math
import shutil
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any

import optuna
from filelock import SoftFileLease
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from ...inference.model_files import FILE_NAME
from ...lightning_modules.supervision import on_stop_signals
from ...support.errors import Stopped
from ..config import as_overrides
from ..training.leases import lease, take
from ..training.processes import soundfence_command
from ..training.runs import LEASE, Run
from .spec import Spec
from .trials import STUDY_LEASE, record, scores, trial_folder

POLL_SECONDS = 0.5
RANDOM_STARTS = 4
Leases = Callable[[Path], SoftFileLease]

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

        with on_stop_signals(stop), ThreadPoolExecutor(len(environments)) as pool:
            workers = [pool.submit(self._work, environment) for environment in environments]
            wait(workers, return_when=FIRST_EXCEPTION)
            self.stopping.set()
            for worker in workers:
                worker.result()
        if received:
            log.info("Stopped. The same command with --out %s continues it.", self.run.folder)
            raise Stopped(received[0])

    def _study(self) -> optuna.Study:
        bracket, journal = self.spec.hyperband(), str(self.run.folder / "study.journal")
        return optuna.create_study(
            # Optuna's usual lock is a symbolic link, which Windows lets only administrators make.
            storage=JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal))),
            study_name="sweep",
            direction="maximize" if self.spec.maximize else "minimize",
            pruner=optuna.pruners.SuccessiveHalvingPruner(
                min_resource=bracket[0], reduction_factor=bracket[1]
            )
            if bracket
            else optuna.pruners.NopPruner(),
            load_if_exists=True,
        )

    def _claim(self, study: optuna.Study, leases: Leases) -> optuna.Trial | None:
        """A trial that has lost its worker, or else a new one. Its lease is then held."""
        with lease(self.run.folder / STUDY_LEASE):
            number = len(study.trials)
            # Seeded by the trial, so that a sweep that continues does not repeat its first draws.
            starts = RANDOM_STARTS if self.spec.content["method"] == "bayes" else self.count
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=starts, seed=number)
            for earlier in study.get_trials(states=[TrialState.RUNNING]):
                if self._take(earlier.number, leases):
                    # The journal numbers its one study's trials as the study does.
                    trial = optuna.Trial(study, earlier.number)
                    break
            else:
                if number >= self.count or not self._take(number, leases):
                    return None
                trial = study.ask()
            if "values" not in trial.user_attrs:
                trial.set_user_attr("values", self._choose(trial))
            return trial

    def _folder(self, number: int) -> Path:
        return trial_folder(self.run.folder, f"{number:03}")

    def _lease_file(self, number: int) -> Path:
        return self.run.folder / "trials" / f".{number}.lease"

    def _take(self, number: int, leases: Leases) -> bool:
        """Takes the trial's lease, unless its training has outlived a worker that was killed."""
        of_trial, of_training = leases(self._lease_file(number)), self._folder(number) / LEASE
        if not take(of_trial):
            return False
        if of_training.exists() and not take(leases(of_training)):
            of_trial.release()
            return False
        leases(of_training).release()
        return True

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
        """Runs trials until none is left, and waits for those of others, who may yet be killed."""
        with lease(self.run.folder / STUDY_LEASE):
            study = self._study()
        leases = cache(lease)  # each remembers how long it has gone unrenewed
        while not self.stopping.is_set():
            if trial := self._claim(study, leases):
                try:
                    self._run_trial(trial, environment)
                finally:
                    leases(self._lease_file(trial.number)).release()
            elif len(study.trials) < self.count or study.get_trials(states=[TrialState.RUNNING]):
                self.stopping.wait(POLL_SECONDS)
            else:
                return

    def _run_trial(self, trial: optuna.Trial, environment: dict[str, str]) -> None:
        folder, values = self._folder(trial.number), trial.user_attrs["values"]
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
