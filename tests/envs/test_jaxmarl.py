"""smax/ and jaxmarl/, beside jaxmarl's own step. JAX is imported only once a test needs it."""

import numpy as np
import pytest
import torch

from marl_rllib import InputError
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.pictures.camera import _as_image
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.suites.ids import _adapter
from marl_rllib.planning.probe import probe
from tests.support.suites import assert_resumes_exactly, made, play, random_action

slow = pytest.mark.slow


def close(ours, theirs):
    np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), atol=1e-4)


def beside(env, own, steps, choose=random_action, copy=-1):
    """Steps one copy in jaxmarl too, from the same state and key, and yields both results."""
    import jax

    def listed(key, state, action):
        actions = dict(zip(own.agents, action, strict=True))
        return own.step_env(jax.random.split(key)[0], state, actions)

    own_step = jax.jit(listed, compiler_options={"xla_backend_optimization_level": 0})
    generator, observation = torch.Generator().manual_seed(0), env.reset()
    for _ in range(steps):
        action = choose(env, observation, generator)
        obs, state, rewards, dones, infos = own_step(*env.unpacked(copy), action[copy].numpy())
        step = env.step(action)
        jax.tree.map(close, env.unpacked(copy)[1], state)
        close(step.reward[copy], [rewards[agent] for agent in own.agents])
        assert bool(step.terminated[copy] | step.truncated[copy]) == bool(dones["__all__"])
        assert not (step.terminated & step.truncated).any()
        yield step, obs, state, dones, infos
        observation = env.reset(step.terminated | step.truncated)


def own_env(name, **kwargs):
    return _adapter("jaxmarl").jaxmarl.make(name, **kwargs)


def attack(env, observation, generator):
    """Shoots the last enemy in range, and else walks east."""
    return (observation.legal * torch.tensor([0, 2, 0, 0, 1, 3, 4, 5])).argmax(-1)


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.slow
def test_smax_has_its_own_masks_state_deaths_wins_and_time_limit(copies):
    env = made("smax/3m", copies, kwargs={"max_steps": 20})
    own = own_env(
        "HeuristicEnemySMAX", scenario=_adapter("smax").MAP_NAME_TO_SCENARIO["3m"], max_steps=20
    )
    assert env.spec.agents == ("ally_0", "ally_1", "ally_2") and not env.no_state

    def flee(env, observation, generator):
        north = (observation.obs[..., -8] < 0.9) & observation.alive
        return torch.where(north, 0, 4)

    ends, deaths = set(), 0
    for choose, steps in ((attack, 250), (flee, 60)):
        for step, obs, state, dones, _ in beside(env, own, steps, choose):
            seen, units = step.observation, np.asarray(state.state.unit_alive)
            masks = own.get_avail_actions(state)
            close(seen.obs[-1], [obs[agent] for agent in own.agents])
            close(seen.state[-1], obs["world_state"])
            close(seen.legal[-1], [masks[agent] for agent in own.agents])
            close(step.survivors[-1], [not dones[agent] for agent in own.agents])
            both_live, won = units[:3].any() and units[3:].any(), step.info["won"][-1].item()
            assert step.terminated[-1].item() != both_live
            assert won == (units[:3].any() and not units[3:].any())
            close(seen.alive[-1], units[:3] & both_live)
            assert seen.acting.equal(seen.alive)
            deaths += both_live and not units[:3].all()
            if dones["__all__"]:
                ends.add("late" if step.truncated[-1] else "won" if won else "lost")
                assert not step.truncated[-1] or state.state.step == 21
    assert ends == {"won", "lost", "late"} and deaths


@slow
def test_a_reset_starts_only_the_masked_copies_and_each_start_is_new():
    env = made("smax/3m", 3, kwargs={"max_steps": 20})
    starts = [env.reset().obs[1]]
    before = env.step(torch.ones(3, 3, dtype=torch.long)).observation
    for _ in range(150):  # more than are made at once
        after = env.reset(torch.tensor([False, True, False]))
        assert after.obs[::2].equal(before.obs[::2]) and after.state[::2].equal(before.state[::2])
        starts.append(after.obs[1])
    assert [int(env.unpacked(copy)[1].state.step) for copy in range(3)] == [1, 0, 1]
    close(after.obs[1], list(env.simulation.rules.env.get_obs(env.unpacked(1)[1]).values()))
    assert len(torch.stack(starts).unique(dim=0)) == 151
    env.seed(0)
    assert env.reset().obs[1].equal(starts[0])
    env.seed(2**62 + 1)
    assert not env.reset().obs[1].equal(starts[0])


@pytest.mark.cuda
def test_tensors_are_on_torchs_gpu_wherever_jax_runs():
    env = make_env(EnvSettings(id="smax/3m"), 3, "cuda")
    env.reset()
    step = env.step(torch.ones(3, 3, dtype=torch.long, device="cuda"))
    seen = env.reset(step.terminated)
    assert all(each.is_cuda for each in (step.reward, step.info["won"], seen.obs, seen.legal))


def test_the_state_is_its_own_or_the_observations_or_skipped():
    env = made("smax/3m", 1, kwargs={"max_steps": 20}, state="observations")
    seen = play(env, env.reset(), 1)[1]
    assert seen.state.equal(seen.obs.flatten(1)) and env.spec.state_size == seen.obs.numel()
    env = made("smax/3m", 1, kwargs={"max_steps": 20})
    env.with_state = False
    assert play(env, env.reset(), 1)[1].state.shape == (1, 0)


@pytest.mark.parametrize("copies", [1, pytest.param(3, marks=slow)])
def test_smax_resumes_exactly(copies):
    assert_resumes_exactly("smax/3m", copies, 30, kwargs={"max_steps": 20})


@slow
@pytest.mark.parametrize("kwargs", [{}, {"num_agents": 3, "shuffle_player_order": True}])
def test_hanabi_takes_turns(kwargs):
    env, own = made("jaxmarl/hanabi", 1, kwargs=kwargs), own_env("hanabi", **kwargs)
    games = 0
    for step, obs, state, dones, _ in beside(env, own, 60):
        seen, masks = step.observation, own.get_legal_moves(state)
        assert not step.truncated
        if dones["__all__"]:
            games += 1
            assert not seen.alive.any()
            continue
        close(seen.legal[0], [masks[agent] for agent in own.agents])
        close(seen.waiting[0], [masks[agent][-1] for agent in own.agents])  # who may only pass
        assert seen.acting.sum() == 1 and seen.acting.equal(~seen.waiting)
        every = np.stack([obs[agent] for agent in own.agents])
        close(seen.obs[0], every * seen.acting[0, :, None].numpy())
        close(seen.state[0], every.ravel())
    assert games


@slow
@pytest.mark.parametrize(
    ("name", "kwargs", "length"),
    [
        ("MPE_simple_speaker_listener_v4", {}, 26),
        ("MPE_simple_spread_v3", {"action_type": "Continuous", "max_steps": 4}, 5),
        ("overcooked", {"max_steps": 20}, 20),
        ("overcooked_v2", {"max_steps": 20, "layout": "coord_ring"}, 20),
        ("coin_game", {"num_outer_steps": 2}, 20),
    ],
)
def test_a_time_limit_truncates_with_the_true_final_observation(name, kwargs, length):
    env, own = made(f"jaxmarl/{name}", 2, kwargs=kwargs), own_env(name, **kwargs)
    for time, (step, obs, *_) in enumerate(beside(env, own, 2 * length), 1):
        assert step.truncated.tolist() == [time % length == 0] * 2 and step.observation.alive.all()
        for ours, agent in zip(step.observation.obs[-1], own.agents, strict=True):
            close(ours, np.pad(np.ravel(obs[agent]), (0, len(ours) - obs[agent].size)))


@slow
def test_the_riddle_is_over_once_a_prisoner_tells_even_on_the_last_day():
    env = made("jaxmarl/switch_riddle", 2)
    env.reset()
    for _ in range(5):
        assert not env.step(torch.zeros(2, 3, dtype=torch.long)).truncated.any()
    step = env.step(torch.tensor([[0] * 3, [2] * 3]))
    assert step.truncated.tolist() == [True, False] and step.terminated.tolist() == [False, True]


@slow
def test_jaxnavs_robots_leave_when_they_crash_and_live_through_the_time_limit():
    kwargs = {"max_steps": 25, "evaporating": True}
    env, own = made("jaxmarl/jaxnav", 1, kwargs=kwargs, metrics="MapC"), own_env("jaxnav", **kwargs)

    def one_drives(env, observation, generator):
        return torch.tensor([[[1.0, 0], [0, 0]]])

    ends = []
    for step, _, state, dones, infos in beside(env, own, 200, one_drives):
        close(step.info["MapC"], [infos["MapC"].mean()])
        if state.step < 25:
            close(step.observation.alive[0], [not dones[agent] for agent in own.agents])
        elif step.truncated:
            ends.append(step.observation.alive[0].tolist())
    assert [False, True] in ends


@slow
def test_every_registered_name_plays_and_is_drawn_or_is_refused_with_a_cause():
    refused = []
    for name in _adapter("jaxmarl").names():
        try:
            env = made(f"jaxmarl/{name}", 1)
        except InputError as error:
            refused.append(str(error))
            continue
        assert len(probe(env, 30).reward) == 30
        assert np.ptp(_as_image(env.render(), name)) > 0
    assert len(refused) == 14 and all("is not supported: " in each for each in refused)


@slow
def test_every_map_has_jaxmarls_sizes():
    for name, scenario in _adapter("smax").MAP_NAME_TO_SCENARIO.items():
        spec, units = made(f"smax/{name}", 1).spec, scenario.num_allies + scenario.num_enemies
        assert (spec.size, spec.action_size) == (scenario.num_allies, 5 + scenario.num_enemies)
        assert (spec.obs_size, spec.state_size) == (13 * (units - 1) + 10, 12 * units)
    env = made("smax/smacv2_5_units", 1)
    armies = {env.reset().state[0, -10:].numpy().tobytes() for _ in range(5)}
    assert len(armies) > 1 and len(probe(env).episodes)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "cause"),
    [
        ("smax/2s3x", {}, "Did you mean '2s3z'"),
        ("smax/3m", {"max_step": 5}, "Did you mean 'max_steps'"),
        ("smax/3m", {"max_steps": "soon"}, "max_steps: should be a whole number"),
        ("smax/3m", {"attack_mode": "nearest"}, "unknown attack_mode"),
        ("smax/3m", {"num_allies": 4}, "the map 3m sets this"),
        ("smax/3m", {"scenario": "8m"}, "already names the map"),
        ("jaxmarl/overcooked", {"layout": "cramped"}, "Did you mean 'cramped_room'"),
        ("jaxmarl/MPE_simple_v3", {"dampin": 0.1}, "Did you mean 'damping'"),
        ("jaxmarl/switch_riddle", {"num_agents": 2}, "minimum number of agents"),
        ("jaxmarl/ant_4x2", {}, "Use mamujoco/"),
    ],
)
def test_bad_input_names_its_cause(env_id, kwargs, cause):
    with pytest.raises(InputError, match=cause):
        made(env_id, 1, kwargs=kwargs)
