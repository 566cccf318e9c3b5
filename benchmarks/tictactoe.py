"""A deployed policy, as first player, against a random one in PettingZoo's own loop."""

import pettingzoo
from common import EXPERIMENTS, Table, runs_folder, train

from marl_rllib import load_policy

GAMES, SEEDS = 1_000, (0, 1, 2)


def main() -> None:
    run = train(runs_folder() / "run", EXPERIMENTS / "pettingzoo/tictactoe.yaml", "--seed", "0,1,2")
    env = pettingzoo.make("aec", "classic/tictactoe-v3")
    table = Table("Seed", "Won", "Lost", "Illegal moves", "Target")
    for seed in SEEDS:
        policy, results, illegal = load_policy(run, trial=seed, checkpoint="last"), [], 0
        env.action_space("player_2").seed(seed)
        for _ in range(GAMES):
            env.reset()
            policy.reset()
            for agent in env.agent_iter():
                observation, reward, over, _, info = env.last()
                if over:
                    results += [reward] * (agent == "player_1")
                    action = None
                elif agent == "player_1":
                    action = policy.act({agent: observation}, {agent: info})[agent]
                    illegal += not observation["action_mask"][action]
                else:
                    action = env.action_space(agent).sample(observation["action_mask"])
                env.step(action)
        won, lost = (results.count(each) / GAMES for each in (1, -1))
        met = won >= 0.9 and not illegal
        table.add(seed, f"{won:.1%}", f"{lost:.1%}", illegal, "90%, none illegal", met=met)
    table.exit()


if __name__ == "__main__":
    main()
