"""The first look at an environment, which `marl check` and every plan share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from marl_rllib.envs.faults import warn_once
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.python.simulator import RESPAWNS
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.actions import WIDE_BOUND
from marl_rllib.planning.probe import Probe, checksum, probe, random_game
from marl_rllib.planning.rivalry import Pay
from marl_rllib.planning.team_inference import groups_by_name, tells_enough
from marl_rllib.planning.teams import Team
from marl_rllib.seeds import seeded_globals

GLIMPSED_EPISODES, GLIMPSED_STEPS = 3, 4
MOST_STEPS_FOR_TEAMS, STEPS_BETWEEN_LOOKS = 2_000, 50
IGNORES_SEED = (
    "The environment seems to ignore the seed that it is given, so its copies may play alike, and "
    "runs may not repeat. Draw all that is random from that seed."
)


@dataclass(frozen=True)
class _Glimpse:
    seen: Tensor  # a checksum of each step
    starts: Tensor  # and of each episode's first observation
    chance: list[str]  # the states of the environment's generators


def survey(env: BatchedEnv, settings: EnvSettings) -> tuple[Probe, bool]:
    """Plays one copy at random, and gives warnings. It also says if every reset needs a seed."""
    reseeds = env.is_users_own and _needs_reseeding(env, env.in_python and settings.reseed is None)
    played = probe(env)
    bounds = torch.stack(env.spec.action_bounds()).abs()
    if (wide := bounds.isfinite() & (bounds >= WIDE_BOUND)).any():
        _, agent, _ = wide.nonzero()[0].tolist()
        warn_once(
            f"Agent {env.spec.agents[agent]!r} has an action with a bound of {WIDE_BOUND:g} or "
            "more, and its policy spans that whole range. If it means no limit, make it infinite."
        )
    return played, reseeds


def pay_for_teams(env: BatchedEnv, played: Probe, run_steps: int) -> Pay:
    """What `played` paid, and more play's if rewards are too rare to tell friend from foe."""
    has_sides = len(groups_by_name(env.spec.agents)) > 1
    if not (has_sides or (env.is_users_own and env.spec.size > 1)):
        return played.pay
    steps = min(run_steps // 20, MOST_STEPS_FOR_TEAMS) if env.in_python else MOST_STEPS_FOR_TEAMS
    steps -= len(played.reward)
    if steps <= 0 or env.won_by_survival or tells_enough(env.spec, played.reward):
        return played.pay

    def enough(_: int, rewards: list[Tensor]) -> bool:
        due = len(rewards) % STEPS_BETWEEN_LOOKS == STEPS_BETWEEN_LOOKS - 1
        return due and tells_enough(env.spec, torch.cat([played.reward, torch.stack(rewards)]))

    return played.pay + probe(env, steps, enough, seed=1).pay


def warn_of_late_pay() -> None:
    warn_once(
        "The environment pays agents that have left, and an agent that learns from its own "
        "rewards learns nothing from those. Pay it as it leaves, keep it in play until it is "
        "paid, or set algorithm.reward to team_mean.",
        unless=RESPAWNS,
    )


def earns_alone(team: Team) -> bool:
    """Whether each agent's return ends when it leaves."""
    return bool(team.learns and team.settings and team.settings.reward == "own")


def _needs_reseeding(env: BatchedEnv, may_reseed: bool) -> bool:
    """If so, it is left doing it."""
    first = _glimpse(env, 0)
    if _repeats(first, _glimpse(env, 0)):
        other = _glimpse(env, 1)
        # A game without chance also plays alike under two seeds, but it seeds no generator alike.
        if _alike(first, other) and set(first.chance) & set(other.chance):
            warn_once(IGNORES_SEED)
        replays = may_reseed and _may_replay(first, other)
        if replays:
            env.adjust(reseeds=True)
        return replays
    if may_reseed:
        env.adjust(reseeds=True)
        if _repeats(_glimpse(env, 0), _glimpse(env, 0)):
            return True
        env.adjust(reseeds=False)
    warn_once(IGNORES_SEED)
    return False


def _may_replay(first: _Glimpse, other: _Glimpse) -> bool:
    """Its seed matters, yet all its episodes start alike, as if it kept that seed for each."""
    return not _alike(first, other) and bool((first.starts == first.starts[0]).all())


def _repeats(first: _Glimpse, second: _Glimpse) -> bool:
    """Chance may show only after the steps that a glimpse takes."""
    return _alike(first, second) and first.chance == second.chance


def _alike(first: _Glimpse, second: _Glimpse) -> bool:
    return first.seen.equal(second.seen)


def _glimpse(env: BatchedEnv, seed: int) -> _Glimpse:
    """The starts of a few episodes, with the same draws of actions whatever the seed."""
    lost = env.lost_episodes
    with seeded_globals(seed, "glimpse"):
        game = random_game(env, seed, GLIMPSED_STEPS)
        seen, starts, ended = [], list[Tensor](), 0
        while ended < GLIMPSED_EPISODES:
            move = game.step(explore=True)
            seen += [frame := checksum(move.before["all"].obs[0]), move.reward[0]]
            starts += [frame] * (len(starts) == ended)
            ended += bool(move.terminated | move.truncated)
        chance = env.chance()
    if env.lost_episodes > lost:  # a crash would pass for chance
        return _glimpse(env, seed)
    return _Glimpse(torch.stack(seen), torch.stack(starts), chance)
