"""One task, repeating a cue, behind each interface. Each `play` is a user's deployment loop."""

import os
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

CUES, LENGTH = 3, 4


class Cues:
    """Two agents each earn 1 for repeating their cue. One wrong answer is illegal."""

    def start(self, seed):
        if seed is not None or not hasattr(self, "random"):
            self.random = np.random.default_rng(seed)
        self.time, self.cues = 0, self.random.integers(CUES, size=2)

    def masks(self):
        return (np.arange(CUES) != (self.cues[:, None] + 1) % CUES).astype(np.int8)

    def answer(self, index, action):
        assert self.masks()[index, action], "an illegal action"
        right, self.cues[index] = action == self.cues[index], self.random.integers(CUES)
        return float(right)


class ParallelCues(Cues, ParallelEnv):
    possible_agents = [("left", 0), ("left", 1)]
    observation_spaces = dict.fromkeys(possible_agents, spaces.Discrete(CUES))
    action_spaces = dict.fromkeys(possible_agents, spaces.Discrete(CUES))

    def observe(self):
        infos = [{"action_mask": mask, "clock": {"time": self.time}} for mask in self.masks()]
        return (dict(zip(self.possible_agents, each, strict=True)) for each in (self.cues, infos))

    def reset(self, seed=None, options=None):
        self.start(seed)
        self.agents = self.possible_agents
        return tuple(self.observe())

    def step(self, actions):
        self.time += 1
        reward = np.mean([self.answer(agent[1], actions[agent]) for agent in self.agents])
        observations, infos = self.observe()
        return observations, reward, False, {"__all__": self.time == LENGTH}, infos

    def play(self, policy):
        (observations, infos), total = self.reset(), 0
        for _ in range(LENGTH):
            observations, reward, _, _, infos = self.step(policy.act(observations, infos))
            total += np.mean(reward)
        return total


class TurnCues(Cues, AECEnv):
    """An answer is paid only after the other agent's next turn, or at the end."""

    possible_agents = ["p_0", "p_1"]

    def observation_space(self, agent):
        return spaces.Dict(cue=spaces.Discrete(CUES), action_mask=spaces.MultiBinary(CUES))

    def action_space(self, agent):
        return spaces.Discrete(CUES)

    def observe(self, agent):
        return {"cue": self.cues[int(agent[-1])], "action_mask": self.masks()[int(agent[-1])]}

    def reset(self, seed=None, options=None):
        self.start(seed)
        self.agents, self.agent_selection, self.owed = self.possible_agents[:], "p_0", 0.0
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            return self._was_dead_step(action)
        self.time += 1
        other, over = self.agents[self.time % 2], self.time == 2 * LENGTH
        earned = self.answer(int(agent[-1]), action)
        self.rewards, self.owed = {agent: earned * over, other: self.owed}, earned
        self._cumulative_rewards[agent] = 0
        self._accumulate_rewards()
        self.terminations, self.agent_selection = dict.fromkeys(self.agents, over), other
        return None

    def play(self, policy):
        self.reset()
        total = 0
        for agent in self.agent_iter():
            observation, reward, ended, _, info = self.last()
            total += reward / 2
            self.step(None if ended else policy.act({agent: observation}, {agent: info})[agent])
        return total


def rllib_cues(config):
    """Agents answer together or, with `turns`, one at a time."""
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class RLlibCues(Cues, MultiAgentEnv):
        def __init__(self):
            super().__init__()
            self.possible_agents = [0, 1]
            self.observation_space = self.action_space = spaces.Discrete(CUES)

        def observe(self):
            agents = [self.time % 2] if config.get("turns") else [0, 1]
            infos = {agent: {"action_mask": self.masks()[agent]} for agent in agents}
            return {agent: self.cues[agent] for agent in agents}, infos

        def reset(self, *, seed=None, options=None):
            self.start(seed)
            return self.observe()

        def step(self, actions):
            assert actions.keys() == self.observe()[0].keys()
            rewards = {agent: self.answer(agent, action) for agent, action in actions.items()}
            self.time += len(actions)
            observations, infos = self.observe()
            return observations, rewards, {"__all__": self.time == 2 * LENGTH}, {}, infos

        def play(self, policy):
            (observations, infos), total = self.reset(), 0
            while self.time < 2 * LENGTH:
                observations, rewards, _, _, infos = self.step(policy.act(observations, infos))
                total += sum(rewards.values()) / 2
            return total

    return RLlibCues()


class GymCues(Cues, gymnasium.Env):
    observation_space = action_space = spaces.Tuple([spaces.Discrete(CUES)] * 2)

    def reset(self, seed=None, options=None):
        self.start(seed)
        return tuple(self.cues), {"action_mask": self.masks()}

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.time += 1
        rewards = [self.answer(index, action) for index, action in enumerate(actions)]
        return tuple(self.cues), rewards, False, self.time == LENGTH, {"action_mask": self.masks()}

    play = ParallelCues.play


class SMACCues(Cues):
    episode_limit = LENGTH

    def get_obs(self):
        return list(np.eye(CUES)[self.cues])

    def get_state(self):
        return self.cues * 10.0

    def get_avail_actions(self):
        return self.masks().tolist()

    def seed(self):
        return 7

    def reset(self):
        self.start(int(np.random.randint(2**31)))  # noqa: NPY002

    def step(self, actions):
        self.time += 1
        reward = np.mean([self.answer(index, action) for index, action in enumerate(actions)])
        return reward, self.time == LENGTH, {"battle_won": False}

    def play(self, policy):
        self.reset()
        masked = (self.get_obs, lambda: {"action_mask": self.get_avail_actions()})
        return sum(self.step(policy.act(*(each() for each in masked)))[0] for _ in range(LENGTH))


class SMACLiteCues(GymCues):
    """Gymnasium's interface, with SMAC's masks and state."""

    get_state, get_avail_actions = SMACCues.get_state, SMACCues.get_avail_actions

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], {}

    def step(self, actions):
        return *super().step(actions)[:4], {}


class Lonely(ParallelCues):
    """Allows one instance per process, ever. It notes its start and its close in `folder`."""

    started = False

    def __init__(self, folder, alone=True, fails_after=10**9):
        if alone and os.getpid() == type(self).started:
            raise RuntimeError("the simulator is already running")
        type(self).started, self.left = os.getpid(), fails_after
        self.note = Path(folder, f"{os.getpid()}-{os.urandom(4).hex()}.open")
        self.note.touch()

    def step(self, actions):
        self.left -= 1
        if self.left < 0:
            raise KeyError("the simulator broke")
        return super().step(actions)

    def close(self):
        self.note.rename(self.note.with_suffix(".closed"))
