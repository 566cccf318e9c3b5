"""Which of RLlib's own settings take effect here. Any other must keep its default."""

import inspect
from collections.abc import Collection
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from marl_rllib.errors import InputError
from marl_rllib.rllib import rllib_internals as private

SUPPORTED = {
    *("env", "env_config", "seed", "log_level", "log_sys_usage", "stats_cls_lookup"),
    *("placement_strategy", "num_cpus_for_main_process", "custom_resources_for_main_process"),
    *("env_runner_cls", "num_env_runners", "num_envs_per_env_runner", "rollout_fragment_length"),
    *("num_cpus_per_env_runner", "num_gpus_per_env_runner", "custom_resources_per_env_runner"),
    *("validate_env_runners_after_construction", "restart_failed_env_runners"),
    *("max_num_env_runner_restarts", "num_learners", "learner_config_dict", "local_gpu_idx"),
    *("num_cpus_per_learner", "num_gpus_per_learner", "custom_resources_per_learner"),
    *("evaluation_interval", "evaluation_duration", "evaluation_duration_unit"),
    *("evaluation_config", "min_time_s_per_iteration", "min_sample_timesteps_per_iteration"),
    *("callbacks_class", "callbacks_on_algorithm_init", "callbacks_on_environment_created"),
    *("callbacks_on_sample_end", "callbacks_on_episode_end", "callbacks_on_train_result"),
    *("callbacks_on_evaluate_start", "callbacks_on_evaluate_end", "callbacks_on_checkpoint_loaded"),
    *(private.LEARNER_CLASS, private.MODULE_SPEC, private.MODEL_CONFIG),
}
# There are no connectors to keep in step, and weights travel with each call.
FIXED = {
    "merge_env_runner_states": False,
    "broadcast_env_runner_states": False,
    private.NO_CONNECTOR_SYNC: True,
}
# RLlib sets these itself, and validate() looks at `policies`.
NOT_SETTINGS = {"algo_class", "in_evaluation", "simple_optimizer", "policies", *private.BOOKKEEPING}
_INSTEAD = {
    ("train_batch_size", "train_batch_size_per_learner"): "training(batch_steps=...)",
    ("num_epochs", "minibatch_size"): "training(epochs=..., minibatches=...)",
    ("model", "explore", "exploration_config"): "the settings that `marl list` shows",
    ("clip_rewards",): "training(reward_scale=...), or environment(wrappers=['clip_reward_v0'])",
    ("env_to_module_connector", "module_to_env_connector"): "a wrapper, or your own encoder",
    ("learner_connector",): "your own Method.prepare, or your own JointLearner",
    ("input_",): "offline_data(path)",
    ("num_gpus",): "learners(num_gpus_per_learner=1)",
    ("torch_compile_learner", "torch_compile_worker"): "resources(compile=True)",
    ("policy_mapping_fn", "policies_to_train"): "teams()",
    ("callbacks_on_episode_start", "callbacks_on_episode_step"): "on_episode_end or on_sample_end",
}


def unsupported(config: AlgorithmConfig, own: Collection[str]) -> dict[str, Any]:
    """The default of each setting that was changed in vain. `own` are the algorithm's settings."""
    defaults = vars(AlgorithmConfig()) | FIXED
    return {
        name: default
        for name, default in defaults.items()
        if name not in {*SUPPORTED, *NOT_SETTINGS, *own} and getattr(config, name) != default
    }


def refusal(names: Collection[str]) -> InputError:
    lines = []
    for name in (each.lstrip("_") for each in names):
        parameter = name.removeprefix("callbacks_")
        methods = inspect.getmembers(AlgorithmConfig, inspect.isfunction)
        setters = (n for n, f in methods if parameter in inspect.signature(f).parameters)
        setter = next((each for each in setters if each[0] != "_"), None)
        instead = next((f" Use {text}." for keys, text in _INSTEAD.items() if name in keys), "")
        where = f"{setter}(): {parameter}" if setter else name
        lines.append(f"{where} is not supported, and would have no effect.{instead}")
    return InputError("\n".join(lines))
