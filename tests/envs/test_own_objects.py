"""Users' jaxmarl classes and VMAS scenarios run batched, and a vector of games is refused."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import gymnasium
import pytest
import torch
from gymnasium import spaces

from marl_rllib import InputError
from marl_rllib.envs.suites.ids import load_adapter
from marl_rllib.envs.suites.importing import ready_for_jax
from tests.support.quirks import dice
from tests.support.suites import assert_resumes_exactly, made

JAX, VMAS = "tests.support.own_jaxmarl:", "tests.support.own_vmas:"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "pay"), [("Signs", 1), ("OwnStep", 2)])
def test_a_jaxmarl_class_is_played_by_its_own_rules(name, pay):
    env = made(JAX + name, 5, kwargs={"rounds": 3})
    seen = env.reset()
    assert env.interface == "jaxmarl" and len(seen.obs.unique(dim=0)) > 1
    for time in range(1, 4):
        step = env.step((seen.obs.argmax(-1) + torch.tensor([0, 1])) % 3)
        assert step.reward.tolist() == [[pay, 0]] * 5
        assert step.terminated.tolist() == [time == 3] * 5 and not step.truncated.any()
        seen = step.observation


@pytest.mark.slow
def test_its_masks_state_deaths_and_time_limit_are_read_and_it_resumes_exactly():
    env = made(JAX + "Eventful", 2)
    seen = env.reset()
    assert seen.alive.all()
    for time in range(1, 5):
        assert seen.legal.equal(seen.obs.bool())
        step = env.step(seen.obs.argmax(-1))
        seen = step.observation
        assert seen.state.tolist() == [[time]] * 2 and seen.alive.tolist() == [[True, False]] * 2
        assert step.truncated.tolist() == [time == 4] * 2 and not step.terminated.any()
    assert_resumes_exactly(JAX + "Eventful")


@pytest.mark.slow
def test_a_choice_among_combinations_reaches_it_as_its_parts():
    env = made(JAX + "Dials", 4)
    signs = env.reset().obs.argmax(-1)
    assert env.spec.action_size == 12
    assert env.step(4 * signs + signs).reward.all()


@pytest.mark.slow
def test_a_family_keeps_its_rules_unless_a_class_changes_its_steps():
    assert made(JAX + "Renamed", 1).simulation.rules.terminal(None, [], None).item() is False
    env = made(JAX + "EndsAtOnce", 1)
    env.reset()
    assert env.step(torch.zeros(1, 3, dtype=torch.long)).terminated.all()


def logged():
    from jaxmarl.wrappers.baselines import LogWrapper

    from tests.support.own_jaxmarl import Signs

    return LogWrapper(Signs())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "section", "cause"),
    [
        (JAX + "Drifts", {}, r"state\['time'\] is int32\[\] after a reset, and float32"),
        (JAX + "Branches", {}, "TracerBoolConversionError"),
        (JAX + "Mixed", {}, "all Box, or all discrete"),
        (JAX + "Signs", {"kwargs": {"round": 2}}, "Did you mean 'rounds'"),
        (JAX + "Signs", {"wrappers": "frame_stack_v1"}, "takes no wrappers"),
        (JAX + "Signs", {"processes": True}, "takes no processes"),
        (logged, {}, "give the environment inside it"),
    ],
)
def test_a_jaxmarl_class_that_cannot_run_is_refused_with_the_cause(env, section, cause):
    with pytest.raises(InputError, match=cause):
        made(env, 1, **section)


@pytest.mark.parametrize(("name", "own"), [("Climb", {}), ("paying", {"pay": 3})])
def test_a_vmas_scenario_takes_its_own_arguments_and_vmass(name, own):
    env = made(VMAS + name, 4, kwargs={"climbers": 3, "max_steps": 2, **own})
    env.reset()
    steps = [env.step(torch.full((4, 3, 2), 0.5)) for _ in range(2)]
    assert steps[0].reward.tolist() == [[0.5 * own.get("pay", 1)] * 3] * 4
    assert [step.truncated.all() for step in steps] == [False, True]
    resets = env.simulator.env.scenario.resets
    first = resets[0]
    env.reset(torch.tensor([False, True, False, True]))
    assert resets == [first, first + 1] * 2


def test_simulators_never_share_a_scenario():
    first, second = made(VMAS + "always_the_same", 2), made(VMAS + "always_the_same", 3)
    assert [len(env.reset().obs) for env in (first, second)] == [2, 3]


def test_bad_input_for_vmas_names_its_cause():
    with pytest.raises(InputError, match="Did you mean 'climbers'"):
        made(VMAS + "Climb", 1, kwargs={"climber": 3})
    with pytest.raises(InputError, match="Give the scenario"):
        made(lambda: load_adapter("vmas.env").vmas.make_env("simple", 2), 1)


@pytest.mark.slow
@pytest.mark.parametrize("env", [JAX + "Signs", VMAS + "Climb"])
def test_the_commands_take_them(marl_on_shared_ray, tmp_path, env):
    marl, run = marl_on_shared_ray, tmp_path / "run"
    status, output, _ = marl("check", env, "--json")
    assert status == 0 and json.loads(output)["interface"] in ("jaxmarl", "VMAS")
    train = ("train", "--algo", "ippo", "--env", env, "--out", run, "--debug")
    assert marl(*train, "--steps", 1_000)[0] == 0
    assert marl("resume", run, "--steps", 8_000, "--debug")[0] == 0
    assert marl("evaluate", run, "--episodes", 4)[0] == 0


class Pair(gymnasium.Env):
    observation_space = action_space = spaces.Tuple([spaces.Discrete(2)] * 2)


def vector(games):
    return gymnasium.vector.SyncVectorEnv([Pair] * games)


@pytest.mark.parametrize(
    "make",
    [
        lambda: vector(1),
        lambda: vector(2),
        lambda: gymnasium.wrappers.vector.RecordEpisodeStatistics(vector(3)),
        type("ByHand", (Pair,), {"num_envs": 2}),
    ],
)
def test_a_vector_of_games_is_refused(make):
    with pytest.raises(InputError, match=r"a vector of games\. Give a single game"):
        made(make, 1)


def test_a_game_that_names_its_agents_may_have_num_envs():
    assert made(dice(num_envs=2), 1).spec.agents == ("p_0", "p_1")


@pytest.mark.parametrize(
    ("given", "gpu", "of_ray", "found"),
    [
        (None, False, [], "cpu"),
        (None, True, [], ""),
        (None, False, [0], ""),
        ("cuda", False, [], "cuda,cpu"),
    ],
)
def test_jax_is_offered_a_gpu_only_in_a_process_that_has_one(
    monkeypatch, given, gpu, of_ray, found
):
    ray = SimpleNamespace(is_initialized=lambda: True, get_gpu_ids=lambda: of_ray)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(os, "environ", {"JAX_PLATFORMS": given} if given else {})
    with ready_for_jax(gpu), ready_for_jax():
        assert os.environ["JAX_PLATFORMS"] == found
    assert given or "JAX_PLATFORMS" not in os.environ


@pytest.mark.slow
@pytest.mark.parametrize("env", ["smax/3m", JAX + "Signs"])
def test_jax_starts_only_its_cpu_backend_and_prints_where_it_is_told(env):
    script = (
        "import contextlib, sys\n"
        "from tests.support.suites import made\n"
        f"with contextlib.redirect_stdout(sys.stderr): made({env!r}, 1)\n"
        "print(sys.modules['jax'].config.jax_platforms)"
    )
    others = {key: value for key, value in os.environ.items() if key != "JAX_PLATFORMS"}
    assert subprocess.check_output([sys.executable, "-c", script], env=others) == b"cpu\n"
