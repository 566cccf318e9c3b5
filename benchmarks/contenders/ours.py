"""marl-rllib, through RLlib's Algorithm. Usage: ours.py TASK ALGORITHM [KEY=VALUE...]"""

import json
import sys

import work

from marl_rllib import config_class

task, algorithm, *changes = sys.argv[1:]
given = {key: json.loads(value) for key, value in (each.split("=") for each in changes)}
turns = work.Turns()
config = config_class(algorithm)().training(steps="100M", hidden=work.HIDDEN)
config.evaluation(episodes=0).debugging(seed=0).resources(compile=given.get("compile"))
if task == "tensor":
    arguments = {"continuous_actions": algorithm == "maddpg"}
    config.environment("batched/simple_spread", env_config=arguments).env_runners(envs=work.COPIES)
    replay = {
        "warmup_steps": 0,
        "steps_per_update": work.BATCH_STEPS / work.UPDATES,
        "batch_steps": work.REPLAY_BATCH_STEPS,
        "replay_steps": work.REPLAY_STEPS,
    }
    settings = {
        "mappo": {
            "batch_steps": work.BATCH_STEPS,
            "epochs": work.EPOCHS,
            "minibatches": work.BATCH_STEPS // work.MINIBATCH_STEPS,
            "critic_hidden": work.HIDDEN,
        },
        "qmix": {**replay, "td_lambda": 0, "hypernet_layers": 1},
        "maddpg": {**replay, "critic_hidden": work.HIDDEN},
    }
    config.training(**settings[algorithm])
else:
    agents = work.SLOW_AGENTS if task == "slow" else 3
    config.environment("mpe2.simple_spread_v4", env_config={"N": agents})
    config.env_runners(
        envs=given.get("copies", work.MPE_COPIES), num_env_runners=given.get("runners", 0)
    )
    config.training(
        batch_steps=work.MPE_BATCH_STEPS,
        epochs=work.MPE_EPOCHS,
        minibatches=work.MPE_MINIBATCHES,
        critic_hidden=work.HIDDEN,
    )

trainer = config.build_algo()
if task != "tensor":  # an iteration's usual 10,000 steps would make for long turns
    trainer.pause_every = work.MPE_BATCH_STEPS
while True:
    before = trainer.env_steps
    turns.did(trainer.train()["env_steps"] - before)
