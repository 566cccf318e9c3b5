"""Other trainers on 16 copies of UnevenSteps, each in a process, with one policy for all agents.

Usage: peer_waiting.py sb3|rllib
Both get a batch, epochs and minibatches that keep their learning short, and they do not evaluate.
"""

import sys
import time
from collections.abc import Iterator

import waiting
import work

COPIES, ROW_STEPS, AGENTS, EPOCHS, MINIBATCHES, BATCHES = 16, 128, 2, 4, 4, 8
BATCH_STEPS = COPIES * ROW_STEPS
MINIBATCH = AGENTS * BATCH_STEPS // MINIBATCHES  # both count each agent's steps


def sb3() -> Iterator[None]:
    import supersuit
    from stable_baselines3 import PPO

    one = supersuit.pettingzoo_env_to_vec_env_v1(waiting.UnevenSteps())
    env = supersuit.concat_vec_envs_v1(one, COPIES, COPIES, base_class="stable_baselines3")
    model = PPO("MlpPolicy", env, n_steps=ROW_STEPS, batch_size=MINIBATCH, n_epochs=EPOCHS)
    try:
        while True:
            model.learn(AGENTS * BATCH_STEPS, reset_num_timesteps=False)
            yield
    finally:
        env.close()


def rllib() -> Iterator[None]:
    from ray import cloudpickle, tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    from marl_rllib.rllib.local import LocalRay

    cloudpickle.register_pickle_by_value(waiting)
    LocalRay(cpus=COPIES + 1, quiet=True)
    tune.register_env("uneven", lambda _: ParallelPettingZooEnv(waiting.UnevenSteps()))
    trainer = (
        PPOConfig()
        .environment("uneven")
        .env_runners(num_env_runners=COPIES, rollout_fragment_length=ROW_STEPS)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64]))
        .training(
            train_batch_size_per_learner=BATCH_STEPS, minibatch_size=MINIBATCH, num_epochs=EPOCHS
        )
        .build_algo()
    )
    while True:
        trainer.train()
        yield


answers, batches = work.answers(), {"sb3": sb3, "rllib": rllib}[sys.argv[1]]()
next(batches)  # start-up
began = time.perf_counter()
for _ in range(BATCHES):
    next(batches)
print(BATCHES * BATCH_STEPS / (time.perf_counter() - began), file=answers, flush=True)
batches.close()
