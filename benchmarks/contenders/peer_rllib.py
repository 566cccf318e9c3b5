"""Stock RLlib's PPO on mpe2's spread, with one policy for all agents."""

import work
from mpe2 import simple_spread_v4
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

from marl_rllib import start_ray

AGENTS = 3  # its minibatches count each agent's steps

turns = work.Turns()
start_ray()
tune.register_env("spread", lambda _: ParallelPettingZooEnv(simple_spread_v4.parallel_env()))
network = DefaultModelConfig(
    fcnet_hiddens=work.HIDDEN, fcnet_activation="relu", vf_share_layers=False
)
trainer = (
    PPOConfig()
    .environment("spread")
    .env_runners(num_env_runners=0, num_envs_per_env_runner=work.MPE_COPIES)
    .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    .rl_module(model_config=network)
    .training(
        train_batch_size_per_learner=work.MPE_BATCH_STEPS,
        minibatch_size=AGENTS * work.MPE_BATCH_STEPS // work.MPE_MINIBATCHES,
        num_epochs=work.MPE_EPOCHS,
    )
    .build_algo()
)
done = 0
while True:
    before, done = done, trainer.train()["num_env_steps_sampled_lifetime"]
    turns.did(done - before)
