"""Playing the suites' adapters."""

import torch

from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.runs.packing import pack, unpack


def made(env_id, copies, seed=0, **settings):
    env = make_env(EnvSettings(id=env_id, **settings), copies)
    env.seed(seed)
    return env


def random_action(env, observation, generator):
    draw = torch.rand(observation.legal.shape, generator=generator)
    if not env.spec.continuous:
        return ((draw + 1) * observation.legal).argmax(-1)
    low, high = env.spec.action_bounds()
    return low + (high - low) * draw


def play(env, observation, steps, seed=0):
    """Every tensor that it gives, and its last observation. The first copy is also cut short."""
    generator, given = torch.Generator().manual_seed(seed), []
    for time in range(steps):
        step = env.step(random_action(env, observation, generator))
        over = step.terminated | step.truncated
        over[0] |= time % 3 == 1
        observation = env.reset(over)
        given += [step.reward, step.terminated, step.truncated, *step.info.values()]
        for each in (step.observation, observation):
            given += [each.obs, each.state, each.legal, each.alive, each.acting]
    return given, observation


def assert_resumes_exactly(env_id, copies=3, steps=8, **settings):
    first, second = made(env_id, copies, 1, **settings), made(env_id, copies, 2, **settings)
    kept, observation = play(first, first.reset(), steps)
    as_given = [each.clone() for each in kept]
    second.reset()
    second.set_state(unpack(pack(first.get_state()), torch.device("cpu")))
    ours, theirs = (play(env, observation, steps, seed=1)[0] for env in (first, second))
    torch.testing.assert_close(theirs, ours, rtol=0, atol=0)
    torch.testing.assert_close(kept, as_given, rtol=0, atol=0)  # nothing was written over
