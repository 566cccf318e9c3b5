"""vmas/, beside VMAS's own step."""

import numpy as np
import pytest
import torch

from marl_rllib import InputError
from marl_rllib.envs.suites.ids import _adapter
from tests.support.suites import assert_resumes_exactly, made, play, random_action

NOISY = ("asym_joint", "discovery")  # their steps draw numbers, which differ between simulators


def to_goals(observation):
    """For navigation, whose agents see their velocity and their place relative to the goal."""
    return (-4 * observation.obs[..., 4:6] - observation.obs[..., 2:4]).clamp(-1, 1)


@pytest.mark.parametrize("continuous", [True, False])
def test_steps_are_its_own_up_to_the_time_limit(continuous):
    kwargs = {"continuous_actions": continuous, "max_steps": 6, "n_agents": 3}
    env = made("vmas/navigation", 4, seed=7, kwargs=kwargs, metrics="pos_rew")
    own = _adapter("vmas").vmas.make_env("navigation", 4, terminated_truncated=True, **kwargs)
    seen, generator = env.reset(), torch.Generator().manual_seed(0)
    assert seen.obs.equal(torch.stack(own.reset(seed=7), 1))
    assert env.spec.action_size == (2 if continuous else 9)
    for time in range(1, 7):
        action = random_action(env, seen, generator)
        step, (obs, rewards, _, _, infos) = env.step(action), own.step(list(action.unbind(1)))
        assert step.observation.obs.equal(torch.stack(obs, 1))
        assert step.observation.state.equal(torch.cat(obs, 1))
        assert step.reward.equal(torch.stack(rewards, 1))
        assert step.info["pos_rew"].allclose(infos[0]["pos_rew"])
        assert step.truncated.tolist() == [time == 6] * 4 and step.observation.alive.all()
    assert not step.observation.obs.is_inference() and not step.reward.is_inference()


def test_reaching_the_goals_terminates_and_only_that_copy_restarts():
    env = made("vmas/navigation", 4, kwargs={"n_agents": 1})
    seen = env.reset()
    while not (step := env.step(to_goals(seen))).terminated.any():
        seen = step.observation
        assert not step.truncated.any()
    over, last = step.terminated, step.observation
    assert not over.all() and last.alive[:, 0].equal(~over) and step.survivors.all()
    assert (last.obs[over, 0, 4:6].norm(dim=1) < 0.1).all()
    seen = env.reset(over)
    assert seen.obs[~over].equal(last.obs[~over]) and not seen.obs[over, 0, 2:4].any()
    assert (env.simulator.env.steps == 0).equal(over) and env.simulator.env.max_steps == 100


def assert_a_spare_start_goes_on_as_in_its_own_simulator(name):
    env, generator = made(f"vmas/{name}", 3), torch.Generator().manual_seed(0)
    seen = env.reset()
    for _ in range(4):
        env.step(random_action(env, seen, generator))
    env.reset(torch.tensor([False, True, False]))
    spare = env._spares.simulator
    for _ in range(4):
        step = env.step(action := random_action(env, seen, generator))
        pairs = zip(action[1], env.spec.action_codecs, strict=True)
        same = [each[: codec.size].expand(spare.env.num_envs, -1) for each, codec in pairs]
        with spare.running():
            obs, rewards, *_ = spare.env.step(same)
        assert step.observation.obs[1].allclose(spare.stacked(obs)[0], atol=1e-4), name
        assert step.reward[1].allclose(torch.cat([it.flatten()[:1] for it in rewards]), atol=1e-4)


def test_navigation_resets_from_spares_and_resumes_exactly():
    assert_a_spare_start_goes_on_as_in_its_own_simulator("navigation")
    assert_resumes_exactly("vmas/navigation", kwargs={"max_steps": 5})


def test_spare_starts_never_repeat_and_instances_share_no_stream():
    first, second, other = (made("vmas/simple", 100, seed) for seed in (1, 1, 2))
    mask, starts = torch.arange(100) > 0, []
    for each in [None, *[mask] * 8, None]:
        starts.append(first.reset(each).obs[1:])
        assert not other.reset(each).obs[1:].equal(starts[-1])
        assert second.reset(each).obs[1:].equal(starts[-1])
    assert len(torch.cat(starts).unique(dim=0)) == 990


def test_a_scenario_with_state_outside_its_tensors_resets_in_vmas_and_is_not_saved():
    env = made("vmas/simple_speaker_listener", 3)
    assert env.spec.action_slots().sum(1).tolist() == [5, 2]
    before = play(env, env.reset(), 1)[1]
    after = env.reset(torch.tensor([True, False, True]))
    assert after.obs[1].equal(before.obs[1]) and env.simulator.env.steps.tolist() == [0, 1, 0]
    assert not after.obs[0].equal(before.obs[0]) and env.get_state() is None


@pytest.mark.slow
def test_every_scenario_plays_and_is_drawn():
    adapter = _adapter("vmas")
    for name in adapter.names():
        env = made(f"vmas/{name}", 1)
        assert play(env, env.reset(), 2)[1].obs.isfinite().all() and np.ptp(env.render()) > 0
        if name not in adapter.IRREGULAR:
            assert_resumes_exactly(f"vmas/{name}", steps=3)
        if name not in (*adapter.IRREGULAR, *NOISY):
            assert_a_spare_start_goes_on_as_in_its_own_simulator(name)


@pytest.mark.parametrize(
    ("env_id", "settings", "cause"),
    [
        ("vmas/navigaton", {}, "Did you mean 'navigation'"),
        ("vmas/navigation", {"kwargs": {"n_agent": 2}}, "Did you mean 'n_agents'"),
        ("vmas/navigation", {"kwargs": {"num_envs": 2}}, "the trainer sets this"),
        ("vmas/navigation", {"kwargs": {"max_steps": 0}}, "max_steps: should be"),
        ("vmas/navigation", {"kwargs": {"continuous_actions": 3}}, "true or false"),
        ("vmas/navigation", {"kwargs": {"n_agents": 0}}, "failed with"),
        ("vmas/navigation", {"state": "env"}, "no state of its own"),
        ("vmas/navigation", {"wrappers": "frame_stack_v1"}, "takes no wrappers"),
    ],
)
def test_bad_input_names_its_cause(env_id, settings, cause):
    with pytest.raises(InputError, match=cause):
        made(env_id, 1, **settings)
