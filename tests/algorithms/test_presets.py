"""`preset: paper`, by each way that settings are given."""

import pytest
import torch

from marl_rllib import InputError, QMIXConfig, method_class
from marl_rllib.algorithms.registry import ALGORITHMS
from marl_rllib.experiment.resolution import resolve
from marl_rllib.experiment.schema import Experiment
from marl_rllib.experiment.stages import at_stage, check_stages
from tests.support.making import losses, rig, shake

SPREAD = "batched/simple_spread"
WITH_PRESETS = ("qmix", "vdn", "coma", "maddpg", "mfq", "mfac", "mappo")


def resolved(algorithm, env=SPREAD, **more):
    return resolve(Experiment.parse({"env": env, "algorithm": algorithm, **more}))


@pytest.mark.parametrize("name", WITH_PRESETS)
def test_each_of_a_presets_settings_takes_effect_and_is_stored(name):
    experiment, plan = resolved({"name": name, "preset": "Paper"})
    for key, value in method_class(name).Settings.paper.items():
        found, value = experiment.algorithm[key], value(25, 3) if callable(value) else value
        assert found.items() >= value.items() if isinstance(value, dict) else found == value
    assert not plan.warnings
    assert resolve(experiment)[0] == experiment


def test_what_is_given_wins_even_if_it_is_our_default_or_part_of_a_schedule():
    given = {"memory": "none", "batch_steps": 64, "epsilon": {"end": 0.2, "anneal_fraction": 0.5}}
    settings = resolved({"name": "qmix", "preset": "paper", **given})[0].settings()
    assert (settings.memory, settings.batch_steps, settings.optimizer) == ("none", 64, "rmsprop")
    assert settings.epsilon.at(250_000, 1_000_000) == pytest.approx(0.6)
    assert settings.replay_steps == 5_000 * 25
    assert (
        resolved({"name": "qmix", "preset": "paper", "epsilon": 0})[0].settings().epsilon.end == 0
    )


@pytest.mark.parametrize(("name", "copies"), [("coma", 8), ("mfac", 1), ("mappo", 128)])
def test_a_presets_fresh_batch_is_made_of_whole_episodes(name, copies):
    plan = resolved({"name": name, "preset": "paper"})[1]
    assert (plan.copies, plan.row_steps) == (copies, 25)


def test_one_team_may_have_a_preset_and_another_not():
    teams = {"adversary": {"algorithm": {"preset": "paper"}}, "agent": None}
    plan = resolved({"name": "maddpg", "gamma": 0.5}, "batched/simple_tag", teams=teams)[1]
    found = {name: (it.settings.lr, it.settings.gamma) for name, it in plan.teams.items()}
    assert found == {"adversary": (1e-2, 0.5), "agent": (2e-3, 0.5)}


def test_a_config_takes_a_preset_before_or_after_other_settings_and_through_a_dict():
    first = QMIXConfig().training(memory="none").training(preset="paper")
    second = QMIXConfig().update_from_dict({"preset": "paper", "memory": "none"})
    copies = QMIXConfig.from_dict(first.to_dict()), QMIXConfig.from_state(first.get_state())
    for config in (first, second, *copies):
        assert (config.settings().memory, config.settings().optimizer) == ("none", "rmsprop")
    assert first.lr == 5e-4
    assert QMIXConfig.from_dict(first.to_dict() | {"lr": 2e-3}).settings().lr == 2e-3
    assert QMIXConfig.from_dict(QMIXConfig().to_dict() | {"preset": "paper"}).settings().lr == 5e-4
    assert first.training(preset=None).settings() == QMIXConfig().settings()


def test_part_of_a_schedule_changes_only_that_part_of_a_presets():
    teams = {"team": {"algorithm": {"preset": "paper"}}}
    plan = resolved({"name": "coma", "epsilon": {"end": 0.1}}, teams=teams)[1]
    assert (plan.teams["team"].settings.epsilon.start, plan.teams["team"].settings.epsilon.end) == (
        0.5,
        0.1,
    )
    stages = [{"step": 10, "algorithm": {"epsilon": {"anneal_fraction": 0.5}}}]
    later = at_stage(resolved({"name": "qmix", "preset": "paper"}, stages=stages)[0], 1)
    assert later.settings().epsilon.at(250_000, 1_000_000) == pytest.approx(0.525)


def test_a_preset_that_would_change_little_or_nothing_is_not_taken_in_silence():
    stored = resolved("qmix")[0].algorithm
    assert "little effect" in "".join(resolved(stored | {"preset": "paper"})[1].warnings)
    with pytest.raises(InputError, match="preset cannot change"):
        check_stages(*resolved("qmix", stages=[{"step": 10, "algorithm": {"preset": "paper"}}]))
    with pytest.raises(InputError, match="unknown key 'preset'"):
        resolved({"name": "iql", "preset": "paper"})


def test_comas_critic_may_step_once_for_each_time_step():
    made = rig(
        "coma", critic_by_step=True, epochs=1, minibatches=1, batch_steps=45, critic_lr=1e-12
    )
    shake(made.method)
    batch, seen = made.batch(), []
    made.updater().before_update.append(seen.append)
    made.updater().learn(batch, range(45))
    assert [each.phase for each in seen] == ["critic"] * batch.steps + ["actor"]
    whole = losses(made.method, batch)["critic"]
    stepped = torch.cat([each.values for each in reversed(seen[:-1])], 1)
    torch.testing.assert_close(stepped[batch.valid], whole.values[batch.valid])
    targets = torch.cat([each.targets for each in reversed(seen[:-1])], 1)
    assert targets.equal(seen[-1].batch.prepared["target"])


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_setting_is_as_the_nearest_class_declares_it(name):
    """Pydantic takes the first base's, also where that only inherits it."""
    kind = method_class(name).Settings
    for key, field in kind.model_fields.items():
        nearest = next(it for it in kind.__mro__ if key in vars(it).get("__annotations__", ()))
        declared = nearest.model_fields[key]
        assert (field.default, field.annotation) == (declared.default, declared.annotation), key
