"""How often the listener ends nearest the landmark that the speaker saw, on the real mpe2."""

from pathlib import Path

import numpy as np
from common import EXPERIMENTS, Table, runs_folder, train
from mpe2 import simple_speaker_listener_v4

from marl_rllib import load_policy

EPISODES = 300
SEEDS = (0, 1, 2)


def success_rate(run: Path, seed: int) -> float:
    env = simple_speaker_listener_v4.parallel_env(continuous_actions=True)
    policy, successes = load_policy(run, trial=seed, checkpoint="last"), 0
    for episode in range(EPISODES):
        observations, infos = env.reset(seed=episode)
        policy.reset()
        while env.agents:
            observations, _, _, _, infos = env.step(policy.act(observations, infos))
        world = env.unwrapped.world
        speaker, listener = world.agents
        distances = [
            np.linalg.norm(each.state.p_pos - listener.state.p_pos) for each in world.landmarks
        ]
        successes += world.landmarks[int(np.argmin(distances))] is speaker.goal_b
    return successes / EPISODES


def main() -> None:
    folder = runs_folder()
    table = Table("Algorithm", "By seed", "Mean", "Target")
    for algorithm, target in (("maddpg", 0.9), ("iddpg", None)):
        options = ("--algo", algorithm, "--seed", ",".join(map(str, SEEDS)))
        run = train(folder / algorithm, EXPERIMENTS / "mpe/speaker_listener.yaml", *options)
        rates = [success_rate(run, seed) for seed in SEEDS]
        mean, listed = float(np.mean(rates)), ", ".join(f"{rate:.0%}" for rate in rates)
        goal, met = (f"{target:.0%}", mean >= target) if target else ("", None)
        table.add(algorithm, listed, f"{mean:.0%}", goal, met=met)
    table.exit()


if __name__ == "__main__":
    main()
