"""Tune's searcher and scheduler for a sweep. After a resume, both learn its past from the run."""

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining, TrialScheduler

from marl_rllib.experiment.schema import Experiment
from marl_rllib.experiment.tune_settings import Distribution, TuneSettings
from marl_rllib.launch import sweeps
from marl_rllib.launch.job import OBJECTIVE
from marl_rllib.runs.cut_scores import Score, standing
from marl_rllib.runs.folder import Run
from marl_rllib.runs.trial import DATA_UPDATES, Trial

CUT = "objective_is_cut"  # in a trial's result, whether its episodes were cut short
OVER = "objective_is_over"  # and how far their costs were over a limit


def in_result(score: Score) -> dict[str, Any]:
    return {OBJECTIVE: score.value, CUT: score.cut, OVER: score.over}


class Proposals:
    """Each trial's values. Optuna chooses a setting's when its first trial is about to start."""

    def __init__(self, experiment: Experiment, run: Run) -> None:
        self._tune, self._groups = experiment.tune, sweeps.by_setting(run)
        self._drawn = dict(zip(self._groups, sweeps.drawn(experiment), strict=True))
        self._seed = experiment.seed[0]

    def params(self, trial: Trial) -> sweeps.Params:
        if not self._tune.space:
            return {}
        if (params := trial.params) is None:
            chosen = (each.params for each in self._groups[trial.setting])
            params = next(filter(None, chosen), None)
            if params is None:
                is_stated = self._tune.first and trial.setting == next(iter(self._groups))
                asks = self._tune.search == "optuna" and not is_stated
                params = self._ask() if asks else self._drawn[trial.setting]
            trial.set_params(params)
        return params

    def config(self, trial: Trial) -> dict[str, Any]:
        """What Tune knows of a trial."""
        return {"name": trial.name, "params": self.params(trial)}

    def _ask(self) -> sweeps.Params:
        """From a study that knows each finished setting by its mean over seeds."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        space = {key: _for_optuna(each) for key, each in self._tune.space.items()}
        begun = {name: trials for name, trials in self._groups.items() if trials[0].params}
        startup = min(max(self._tune.settings // 4, 2), 10)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=startup, seed=(self._seed + 7_919 * len(begun)) % 2**32
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trials in begun.values():
            over = all(trial.state in ("done", "stopped") for trial in trials)
            if over and (scored := sweeps.scored(trials, self._tune.metric)):
                mean = sweeps.as_score(scored)
                score = self._tune.better(standing(mean, self._tune.metric, self._tune.mode))
                params = {
                    key: each.values.index(value)
                    if (each := self._tune.space[key]).values
                    else value
                    for key, value in (trials[0].params or {}).items()
                }
                study.add_trial(
                    optuna.create_trial(params=params, distributions=space, value=score)
                )
        return {
            key: values[value] if (values := self._tune.space[key].values) else value
            for key, value in study.ask(space).params.items()
        }


def _for_optuna(each: Distribution) -> Any:
    from optuna import distributions

    if each.values:  # by their index, since Optuna takes no lists or sections
        return distributions.CategoricalDistribution(range(len(each.values)))
    low, high = each.bounds
    if each.integer:
        return distributions.IntDistribution(low, high)
    return distributions.FloatDistribution(low, high, log=bool(each.log_uniform))


class Searcher(tune.search.Searcher):
    """Hands Tune the trials one by one, so that each setting is chosen as late as it can be."""

    def __init__(self, trials: list[Trial], proposals: Proposals) -> None:
        super().__init__()
        self._waiting, self._proposals = list(trials), proposals

    def suggest(self, trial_id: str) -> Any:
        if not self._waiting:
            return self.FINISHED
        return {"trial": self._proposals.config(self._waiting.pop(0))}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Proposals read results from the run."""

    def save(self, checkpoint_path: str) -> None:
        """The run is the only record."""


class _WholeScoresFirst(TrialScheduler):
    """Judges a score of episodes that were cut short by its `standing`."""

    def __init__(self, settings: TuneSettings, **options: Any) -> None:
        super().__init__(**options)
        self._settings = settings

    def on_trial_result(self, tune_controller: Any, trial: Any, result: Any) -> Any:
        if result.get(CUT) or result.get(OVER):
            score, settings = (
                Score(result[OBJECTIVE], result[CUT], result.get(OVER, 0.0)),
                self._settings,
            )
            result = {**result, OBJECTIVE: standing(score, settings.metric, settings.mode)}
        return super().on_trial_result(tune_controller, trial, result)


class _PBT(_WholeScoresFirst, PopulationBasedTraining):
    pass


class _ASHA(_WholeScoresFirst, ASHAScheduler):
    """Knows trials by their names, which outlast a resume. So none is judged twice at one rung."""

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        super().on_trial_add(tune_controller, SimpleNamespace(trial_id=str(trial)))

    def on_trial_result(self, tune_controller: Any, trial: Any, result: Any) -> Any:
        named = SimpleNamespace(trial_id=str(trial))
        return super().on_trial_result(tune_controller, named, result)

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: Any) -> None:
        self.on_trial_result(tune_controller, trial, result)

    def on_trial_remove(self, tune_controller: Any, trial: Any) -> None:
        """Its scores stay at their rungs."""


def scheduler(experiment: Experiment, run: Run, last_step: int) -> Any:
    settings = experiment.tune
    interval = settings.interval_of(experiment.length)
    clock = "env_steps" if experiment.steps else DATA_UPDATES
    common = {"time_attr": clock, "metric": OBJECTIVE, "mode": settings.mode}
    if settings.scheduler == "pbt":
        domains = {key: _for_tune(each) for key, each in settings.space.items()}
        return _PBT(
            settings,
            **common,
            perturbation_interval=interval,
            hyperparam_mutations={"trial": {"params": domains}},
            custom_explore_fn=partial(_within_bounds, settings.space),
            synch=True,  # or trials that take turns may never meet a stronger one's checkpoint
            log_config=False,
            require_attrs=False,
        )
    if settings.scheduler == "none" or interval >= last_step:
        return None
    asha = _ASHA(
        settings,
        **common,
        max_t=last_step - 1,
        grace_period=interval,
        reduction_factor=settings.reduction,
        stop_last_trials=False,
    )
    for trial in run.trials:
        asha.on_trial_add(None, trial.name)
        for row in trial.metrics():
            if settings.metric in row:
                result = {**row, **in_result(Score.of(row, settings.metric))}
                asha.on_trial_result(None, trial.name, result)
    return asha


def _for_tune(each: Distribution) -> Any:
    if each.values:
        return list(each.values)
    low, high = each.bounds
    if each.integer:
        return tune.randint(low, high + 1)
    return (tune.loguniform if each.log_uniform else tune.uniform)(low, high)


def _within_bounds(space: Mapping[str, Distribution], config: dict[str, Any]) -> dict[str, Any]:
    params = config["trial"]["params"]
    for key, value in params.items():
        params[key] = space[key].clipped(value.item() if hasattr(value, "item") else value)
    return config
