"""W&B's sweep file: what to train, what to vary, and what to rank by."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

from scipy.special import betaincinv

from ...support.errors import InputError, require, unknown
from ...support.files import beside, read_yaml
from ..config import CONFIGS, PATH_KEYS, Config, as_overrides, load_config, shipped_configs
from ..config.tasks import TASKS, Task

METHODS = ("grid", "random", "bayes")
KEYS = (
    "program", "method", "metric", "parameters", "early_terminate", "command", "run_cap",
    "name", "description", "entity", "project",
)  # fmt: skip
CONTINUOUS = (
    "uniform", "log_uniform", "log_uniform_values", "inv_log_uniform", "inv_log_uniform_values",
    "normal", "log_normal", "beta",
)  # fmt: skip
DISTRIBUTIONS = (
    "constant",
    "categorical",
    "int_uniform",
    *CONTINUOUS,
    *(f"q_{n}" for n in CONTINUOUS),
)
VARIABLE = re.compile(r"\$\{envvar:(\w+)\}")
DEFAULT_COUNT, MAX_TRIALS = 10, 100_000


class Parameter:
    """Every distribution is a function from a uniform draw, so one sampler serves them all."""

    def __init__(self, key: str, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.values = [spec["value"]] if "value" in spec else spec.get("values")
        whole = all(type(spec.get(end)) is int for end in ("min", "max"))
        guess = "categorical" if self.values is not None else "int_uniform" if whole else "uniform"
        self.kind = spec.get("distribution", guess)
        if self.kind not in DISTRIBUTIONS:
            raise unknown(f"distribution of {key}:", self.kind, DISTRIBUTIONS)
        try:
            require(self.values is None or isinstance(self.values, list), "")
            require(spec.get("min", 0) <= spec.get("max", 0), "")
            require(spec.get("a", 1) > 0 and spec.get("b", 1) > 0, "")
            self.at(0.5)
        except (KeyError, TypeError, ValueError, IndexError, ArithmeticError):
            raise InputError(
                f"The sweep parameter {key} needs a value, a list of values, or a min below its "
                "max (both positive for log_uniform_values, as a and b are for beta)."
            ) from None

    def at(self, share: float) -> Any:
        spec, kind, share = self.spec, self.kind.removeprefix("q_"), min(max(share, 1e-9), 1 - 1e-9)
        if self.values is not None:
            sums = list(itertools.accumulate(spec.get("probabilities", [1] * len(self.values))))
            return self.values[sum(total <= share * sums[-1] for total in sums)]
        if kind == "int_uniform":
            return int(spec["min"]) + int(share * (spec["max"] - spec["min"] + 1))
        if kind.endswith("normal"):
            value = NormalDist(spec.get("mu", 0), spec.get("sigma", 1)).inv_cdf(share)
        elif kind == "beta":
            value = float(betaincinv(spec.get("a", 1), spec.get("b", 1), share))
        elif kind.endswith("_values"):
            value = (1 - share) * math.log(spec["min"]) + share * math.log(spec["max"])
        else:
            value = (1 - share) * spec["min"] + share * spec["max"]
        if "log" in kind:
            value = math.exp(-value if kind == "inv_log_uniform" else value)
        step = spec.get("q", 1)
        return round(value / step) * step if self.kind.startswith("q_") else value

    def grid(self) -> Sequence[Any] | None:
        if self.kind == "int_uniform":
            return range(int(self.spec["min"]), int(self.spec["max"]) + 1)
        if self.kind == "q_uniform":
            step = self.spec.get("q", 1)
            first, last = (round(self.spec[end] / step) for end in ("min", "max"))
            return [step * place for place in range(first, min(last, first + MAX_TRIALS) + 1)]
        return self.values


def _flatten(parameters: Any, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    require(isinstance(parameters, dict) and parameters, "A sweep file needs 'parameters'.")
    for key, spec in parameters.items():
        require(
            isinstance(spec, dict), f"The sweep parameter {key} needs 'values', or 'min' and 'max'."
        )
        if "parameters" in spec:
            yield from _flatten(spec["parameters"], f"{prefix}{key}.")
        else:
            yield prefix + key, spec


@dataclass
class Spec:
    content: dict[str, Any]  # a sweep file with flat keys, whose command is [train, CONFIG, ...]
    parameters: dict[str, Parameter]
    # The command as it runs here. The one in `content`, which is stored and uploaded, keeps each
    # ${envvar:NAME} for the machine that runs a trial.
    command: list[str]

    @classmethod
    def read(cls, name: str, overrides: Sequence[str] = ()) -> "Spec":
        path = CONFIGS / "sweeps" / f"{name}.yaml" if name in TASKS else Path(name)
        content = read_yaml(path)
        for key in content.keys() - set(KEYS):
            raise unknown("sweep key", key, KEYS)
        if content.get("method") not in METHODS:
            raise unknown("sweep method", content.get("method"), METHODS)
        content["parameters"] = dict(_flatten(content.get("parameters")))
        content["metric"] = _metric(content.get("metric"))
        words = _arguments(content.get("command") or [])
        if not words or "=" in expanded(words[0]):
            words.insert(0, _tasks_with(content["metric"]["name"])[0].default_config)
        content["command"] = _command(words, path, overrides)
        parameters = {key: Parameter(key, one) for key, one in content["parameters"].items()}
        spec = cls(content, parameters, _command([*map(expanded, words)], path, overrides))
        spec._check()
        return spec

    @property
    def config(self) -> str:
        return self.command[2]

    @property
    def overrides(self) -> list[str]:
        return self.command[3:-1]

    @property
    def metric(self) -> str:
        return self.content["metric"]["name"]

    @property
    def maximize(self) -> bool:
        return self.content["metric"]["goal"] == "maximize"

    def grid_point(self, number: int) -> dict[str, Any]:
        point = {}
        for key, parameter in reversed(self.parameters.items()):
            values = parameter.grid() or []
            number, place = divmod(number, len(values))
            point[key] = values[place]
        return dict(reversed(point.items()))

    def count(self, asked: int | None) -> int:
        count = asked or self.content.get("run_cap")
        if self.content["method"] == "grid":
            points = math.prod(len(one.grid() or []) for one in self.parameters.values())
            count = min(count or points, points)
        count = count or DEFAULT_COUNT
        require(
            type(count) is int and 0 < count <= MAX_TRIALS,
            f"A sweep has 1 to {MAX_TRIALS:,} trials.",
        )
        return count

    def hyperband(self) -> tuple[int, int] | None:
        """The first validation at which trials may be stopped, and the factor between brackets."""
        rule = self.content.get("early_terminate")
        if not rule:
            return None
        require(
            isinstance(rule, dict) and rule.get("type") == "hyperband",
            "early_terminate must be hyperband.",
        )
        try:
            eta = max(2, round(rule.get("eta", 3)))
            return max(1, int(rule.get("min_iter") or rule["max_iter"] / eta ** rule["s"])), eta
        except (KeyError, TypeError, ValueError):
            raise InputError("Hyperband needs min_iter, or max_iter and s, as numbers.") from None

    def _check(self) -> None:
        for key, parameter in self.parameters.items():
            gridded = self.content["method"] != "grid" or parameter.grid()
            require(gridded, f"A grid needs a list of values for {key}.")
        self.hyperband()
        has_metric = self.example().parts in _tasks_with(self.metric)
        require(has_metric, f"{self.config} has no {self.metric}.")

    def example(self) -> Config:
        """One trial's config. Some values may be impossible, and their trials fail; not all may."""
        errors = []
        for place in range(16):
            shares = ((0.5 + place * 0.618 * (1 + 0.414 * n)) % 1 for n in itertools.count())
            point = {key: one.at(next(shares)) for key, one in self.parameters.items()}
            try:
                return load_config(self.config, [*self.overrides, *as_overrides(point)])
            except InputError as error:
                errors.append(error)
        raise errors[0]


def expanded(word: str) -> str:
    for name in VARIABLE.findall(word):
        require(name in os.environ, f"The sweep file needs the environment variable {name}.")
    return VARIABLE.sub(lambda found: os.environ[found[1]], word)


def _arguments(command: Any) -> list[str]:
    """The config and fixed settings in a sweep's command, however it names the program."""
    require(isinstance(command, list), "A sweep's command must be a list of words.")
    words = [word for word in map(str, command) if not re.fullmatch(r"\$\{\w+\}", word)]
    if "train" in words:
        return words[words.index("train") + 1 :]
    program = r"-m|(.*/)?(python[\d.]*|soundfence[\w.]*|.*\.py)"
    return list(itertools.dropwhile(lambda word: re.fullmatch(program, expanded(word)), words))


def _anchored(override: str, file: Path) -> str:
    """Agents may start in other folders, so paths are made absolute."""
    key, _, value = override.partition("=")
    is_path = key in [f"data.{name}" for name in PATH_KEYS] and value not in ("", "null", "None")
    return f"{key}={_absolute(value, file)}" if is_path else override


def _absolute(path: str, file: Path) -> str:
    return path if VARIABLE.match(path) else str(beside(file, path).resolve())


def _command(words: Sequence[str], file: Path, overrides: Sequence[str]) -> list[str]:
    config = words[0] if words[0] in shipped_configs() else _absolute(words[0], file)
    fixed = [_anchored(word, file) for word in words[1:]]
    fixed += [_anchored(word, Path("command line")) for word in overrides]
    return ["soundfence", "train", config, *fixed, "${args_no_hyphens}"]


def _tasks_with(metric: str) -> list[Task]:
    return [task for task in TASKS.values() if metric.removeprefix("valid/") in task.metrics]


def _metric(metric: Any) -> dict[str, Any]:
    require(
        isinstance(metric, dict) and "name" in metric,
        "A sweep needs a metric, such as {name: valid/mae_m}.",
    )
    split, _, name = str(metric["name"]).rpartition("/")
    require(
        split in ("", "val", "valid"),
        "Trials are ranked on validation scenes: use a valid/ metric.",
    )
    known = {key: kind for task in TASKS.values() for key, kind in task.metrics.items()}
    if name not in known:
        raise unknown("sweep metric", metric["name"], [f"valid/{key}" for key in known])
    usual_goals: dict[bool | None, str] = {True: "maximize", False: "minimize"}
    goal = metric.get("goal", usual_goals.get(known[name].higher_is_better))
    require(goal in ("minimize", "maximize"), "The metric's goal must be minimize or maximize.")
    return {**metric, "name": f"valid/{name}", "goal": goal}
