"""Each interface trains, and deploys through the same Policy."""

import gymnasium
import pettingzoo
import pytest
import torch
from mpe2 import simple_spread_v4
from ray import tune
from ray.rllib.env.multi_agent_env import MultiAgentEnv, make_multi_agent
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

from marl_rllib import InputError
from marl_rllib.algorithms.registry import ALGORITHMS
from marl_rllib.deploy.deployed import Policy
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.training.metrics import return_metrics
from tests.support import interfaces
from tests.support.interfaces import (
    GymCues,
    Lonely,
    ParallelCues,
    SMACCues,
    SMACLiteCues,
    TurnCues,
    rllib_cues,
)
from tests.support.making import config, finish, rig

QUICK = {"hidden": [16], "lr": 1e-2, "gamma": 0.5}
TRIAL = {"steps": 1_500, "resources": {"envs": 8}}
ONE_TEAM = {"teams": {"all": {"agents": "*"}}}


def deployed_return(made, env):
    policy, total = Policy(made.plan.spec, {made.team: made.method.policy}), 0
    for _ in range(10):
        policy.reset()
        total += env.play(policy)
    return total / 10


@pytest.mark.parametrize(
    ("factory", "kwargs"),
    [
        (ParallelCues, {}),
        (TurnCues, {}),
        (GymCues, {}),
        (SMACCues, {}),
        (rllib_cues, {}),
        (rllib_cues, {"turns": True}),
    ],
    ids=["parallel", "aec", "gymnasium", "smac", "rllib", "rllib-turns"],
)
def test_it_trains_and_deploys(factory, kwargs):
    made = rig("iql", factory, kwargs, TRIAL | ONE_TEAM, batch_steps=64, **QUICK)
    made.train()
    env = factory(kwargs) if factory is rllib_cues else factory()
    assert deployed_return(made, env) == 4  # random play earns 2


@pytest.mark.parametrize(
    "algorithm",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("qmix", "mappo", "maddpg")))
        for name in ALGORITHMS
    ],
)
@pytest.mark.slow
def test_every_algorithm_learns_from_rewards_that_arrive_between_turns(algorithm):
    trial = TRIAL | ONE_TEAM | {"steps": 4_000, "rollout": {"steps": 5}}
    made = rig(algorithm, TurnCues, {}, trial, batch_steps=80, **QUICK | {"gamma": 0.8})
    made.train()
    assert deployed_return(made, TurnCues()) == 4


def test_a_window_and_memory_move_only_with_the_agents_own_turns():
    trial = ONE_TEAM | {"rollout": {"steps": 5}, "resources": {"envs": 1}}
    made = rig("iql", TurnCues, {}, trial, window=3, memory="gru", normalize_observations=False)
    network, acted = made.method.policy.network, []
    hook = network.head.register_forward_hook(lambda _, x, output: acted.append(output[0]))
    first, second = made.batch(), made.batch()
    hook.remove()
    inputs = made.method.policy.inputs(first)[0, 4, 0].view(3, -1)  # the first agent's third turn
    assert inputs.equal(first.obs[0, [0, 2, 4], 0])
    torch.testing.assert_close(
        made.method.policy.unroll(second)[0, :-1][second.valid[0]],
        torch.stack(acted[int(first.valid.sum()) :]),
    )


@pytest.mark.parametrize("factory", [SMACCues, SMACLiteCues])
def test_smacs_state_masks_and_time_limit(factory):
    env = make_env(EnvSettings(id=factory), 1)
    seen = env.reset()
    for _ in range(4):
        assert seen.state.tolist() == [(10 * env.envs[0].cues).tolist()]
        assert seen.legal[0].tolist() == env.envs[0].masks().tolist()
        step = env.step(seen.obs.argmax(-1))
        seen = step.observation
    assert (step.truncated, step.terminated, step.reward.tolist()) == (True, False, [[1, 1]])


def test_rllibs_own_multi_agent_cartpole_ends_one_agent_at_a_time():
    made = rig(
        "ippo", make_multi_agent("CartPole-v1"), {"num_agents": 3}, {"rollout": {"steps": 80}}
    )
    episodes = made.collector.collect().episodes
    assert episodes.returns.amax(1).equal(episodes.lengths.float())
    assert (episodes.returns.amin(1) < episodes.lengths).any()


def test_numbers_in_infos_become_metrics():
    class Counting(ParallelCues):
        def step(self, actions):
            *rest, infos = super().step(actions)
            for agent, info in infos.items():
                info |= {"half": agent[1], "fuel": self.time, "peak": -abs(self.time - 2) - 1}
            return *rest, infos | ({"early": True} if self.time == 1 else {})

    metrics = {
        "clock.time": None,
        "half": "mean",
        "fuel": "sum",
        "peak": "max",
        "early": "last",
        "fule": "last",
    }
    made = rig("iql", trial={"env": {"id": Counting, "metrics": metrics}, "rollout": {"steps": 8}})
    found = return_metrics(made.collector.collect().episodes, made.plan)
    assert {name[5:]: value for name, value in found.items() if name.startswith("info/")} == {
        "clock.time": 4,
        "half": 0.5,
        "fuel": 10,
        "peak": -1,
        "early": 1,
    }
    assert "never met 'fule' in the infos. Did you mean 'fuel'?" in made.plan.warnings[0]


def test_a_simulator_that_allows_one_instance_gets_a_process_per_copy(tmp_path):
    class Local(Lonely):
        started = False

    made = rig(
        "vdn", Local, {"folder": str(tmp_path)}, {"resources": {"envs": 2, "overlap": False}}
    )
    assert made.plan.env.processes and made.batch().valid.sum() == 8
    assert len({file.name.split("-")[0] for file in tmp_path.glob("*.open")}) == 2
    made.collector.game.env.close()
    assert len(list(tmp_path.glob("*.closed"))) == len(list(tmp_path.iterdir())) == 4  # 2 probes


def test_an_error_in_another_process_arrives_with_its_traceback(tmp_path):
    kwargs = {"folder": str(tmp_path), "fails_after": 3}
    with pytest.raises(RuntimeError, match=r"(?s)interfaces\.py.*the simulator broke"):
        rig(
            "vdn",
            trial={
                "env": {"id": f"{interfaces.__file__}:Lonely", "kwargs": kwargs, "processes": True}
            },
        )
    assert [file.suffix for file in tmp_path.iterdir()] == [".closed"]


@pytest.mark.slow
@pytest.mark.parametrize("registry", ["tune", "pettingzoo", "gymnasium"])
def test_an_id_registered_in_this_process_reaches_a_remote_runner(build, registry):
    name = f"cues-in-{registry}-v0"
    if registry == "tune":
        tune.register_env(name, lambda config: rllib_cues({"turns": config["turns"]}))
    elif registry == "pettingzoo":
        pettingzoo.register("aec", name, lambda turns: TurnCues())
    else:
        gymnasium.register(name, lambda turns: GymCues())
        name = f"gym:{name}"
    made = config("iql", name, {"turns": True}, steps=200).env_runners(num_env_runners=1, envs=2)
    assert finish(build(made))["return/mean"] > 0


def test_a_gymnasium_environment_for_one_agent_is_refused():
    with pytest.raises(InputError, match="for one agent"):
        rig("iql", "gym:CartPole-v1")


@pytest.mark.parametrize("algorithm", ["qmix", "mappo"])
def test_episodes_without_an_end_train_and_are_cut_for_evaluation(build, algorithm):
    class Endless(ParallelCues):
        def step(self, actions):
            self.time = 0
            return super().step(actions)

    made = config(algorithm, Endless, steps=300, batch_steps=30).env_runners(envs=2)
    result = finish(build(made.evaluation(episodes=2, max_episode_steps=20)))
    assert (result["episodes"], result["evaluation/episode_steps"]) == (0, 20)
    assert result["loss/team/updates"] > 0


def test_masks_under_one_key_reach_training_and_deployment_alike():
    class Keyed(ParallelCues):
        def observe(self):
            observations, infos = super().observe()
            return observations, {"action_mask": {a: infos[a]["action_mask"] for a in infos}}

    made = rig("iql", Keyed)  # which raises at an illegal action
    assert not made.batch().legal.all()
    deployed_return(made, Keyed())


def test_an_aec_reward_that_is_left_standing_counts_once():
    class Stale(TurnCues):
        def step(self, action):
            old = self.rewards
            super().step(action)
            if self.agents and not any(self.terminations.values()):
                self.rewards = {
                    agent: new or old[agent] * (agent == self.agent_selection)
                    for agent, new in self.rewards.items()
                }

    first, second = (
        rig("iql", each, {}, ONE_TEAM).collector.collect().episodes for each in (TurnCues, Stale)
    )
    assert first.returns.equal(second.returns) and first.returns.any()


def test_an_rllib_episode_waits_for_a_newcomer():
    class Relay(MultiAgentEnv):
        possible_agents = ["a", "b"]
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self):
            self.time = 0
            return {"a": 0}, {}

        def step(self, actions):
            self.time += 1
            ended = {**dict.fromkeys(actions, True), "__all__": "b" in actions}
            return (
                {"b": 1} if self.time == 3 else {},
                dict.fromkeys(actions, self.time),
                ended,
                {},
                {},
            )

    assert rig("iql", Relay).collector.collect().episodes.returns.tolist() == [[1, 4]] * 5


def test_agents_from_a_set_are_put_in_order():
    def make():
        return ParallelPettingZooEnv(simple_spread_v4.parallel_env(N=6))

    assert make_env(EnvSettings(id=make), 1).spec.agents == tuple(f"agent_{n}" for n in range(6))


def test_a_config_argument_keeps_its_default_unless_arguments_are_given():
    def make(config={"size": 1}):  # noqa: B006
        given.append(dict(config))
        return ParallelCues()

    given = []
    for kwargs in ({}, {"size": 2}):
        make_env(EnvSettings(id=make, kwargs=kwargs), 1)
    assert given == [{"size": 1}, {"size": 2}]
