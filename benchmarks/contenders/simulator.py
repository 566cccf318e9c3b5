"""A work's simulator stepped alone, with actions drawn beforehand. Usage: simulator.py WORK

Each runs the fastest way at hand: VMAS directly, our twins compiled, and SMAX through our adapter,
whose options for XLA make it faster than jaxmarl's own. All copies are reset once a batch.
"""

import sys
from collections.abc import Callable

import work

Player = tuple[Callable[[], None], int]  # what plays a batch, and the size of an observation


def vmas(given: work.Work) -> Player:
    import torch
    from vmas import make_env

    env = make_env(given.env.partition("/")[2], given.copies, seed=0, **work.NAVIGATION)
    actions = [env.get_random_actions() for _ in range(given.row_steps)]

    @torch.no_grad()
    def play() -> None:
        env.reset()
        for action in actions:
            env.step(action)

    return play, env.observation_space[0].shape[0]


def ours(given: work.Work) -> Player:
    import torch

    from marl_rllib.envs.loading.make import make_env
    from marl_rllib.envs.settings import EnvSettings

    env = make_env(EnvSettings(id=given.env), given.copies)
    env.with_state = bool(given.state_size)
    env.seed(0)
    step = env.step
    if given.env.startswith("batched/"):
        step = torch.compile(step, options={"compile_threads": 1})
    actions = list(torch.randint(given.outputs, (given.row_steps, given.copies, given.agents)))

    @torch.no_grad()
    def play() -> None:
        env.reset()
        for action in actions:
            step(action)

    return play, env.reset().obs.shape[-1]


def main(given: work.Work) -> None:
    turns = work.Turns()
    play, obs_size = vmas(given) if given.env.startswith("vmas/") else ours(given)
    assert obs_size == given.obs_size, f"The products assume {given.obs_size}, not {obs_size}."
    while True:
        play()
        turns.did(given.batch_steps)


if __name__ == "__main__":
    main(work.WORKS[sys.argv[1]])
