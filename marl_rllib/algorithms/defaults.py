"""The defaults that depend on the situation. Each is one function, which gives its reason."""

from typing import Any

from marl_rllib.algorithms.situation import Choice, Rule, Situation
from marl_rllib.settings import Probability, Schedule

FEW_STEPS = 500_000  # in a shorter run, steps are taken to be dear
SMALL_TEAM = 8
SHORT_GAME_STEPS = 20


def encoder(at: Situation, settings: Any) -> Choice | None:
    """Only for marked entities. A Box of two axes may as well be a board, whose order matters."""
    spec = at.spec
    fits = spec.entities and (not spec.entities.targets or spec.action_slots().all())
    pools = at.alike_units and settings.normalize_observations not in ("per_agent", "precise")
    divides = settings.attention_width % settings.attention_heads == 0
    if fits and all(spec.marks or [None]) and pools and divides:
        return Choice("attention", "the observations list entities, whose order means nothing")
    return None


def hidden(at: Situation, settings: Any) -> Choice | None:
    if settings.encoder == "attention":
        return Choice((128,), "the attention encoder takes the place of a first layer")
    return None


def agent_id(at: Situation, settings: Any) -> Choice | None:
    if settings.encoder == "attention":
        return Choice(False, "agents that see entities tell their roles from what they see")
    return None


def share_weights(at: Situation, settings: Any) -> Choice | None:
    """For an actor that follows a critic's gradient. One network falls into one gait for all."""
    plain = (
        settings.agent_id and settings.encoder != "attention" and settings.communication == "none"
    )
    if at.spec.has_box and plain and 1 < at.spec.size <= SMALL_TEAM and at.shared_rewards:
        return Choice(False, "a few agents that steer towards one reward may be parts of one body")
    return None


def teammates(at: Situation, settings: Any) -> Choice | None:
    if at.spec.has_box:
        return Choice("replayed", "continuous actors that move at once may leave the data behind")
    return None


def gently(value: Any) -> Rule:
    """For an actor-critic with replay and a Box, in all but a tiny run."""

    def rule(at: Situation, settings: Any) -> Choice | None:
        if at.spec.has_box and at.steps >= FEW_STEPS // 10 and settings.encoder != "attention":
            return Choice(value, "a body that learns in haste keeps the first gait that it finds")
        return None

    return rule


def logit_penalty(at: Situation, settings: Any) -> Choice | None:
    return Choice(0.03, "an action at its bound stops learning") if at.spec.has_box else None


def critic(at: Situation, settings: Any) -> Choice | None:
    """For a central critic of the state. It takes twice as long, and needs far fewer steps."""
    adds_nothing = at.spec.state_size == at.spec.size * at.spec.obs_size
    divides = settings.critic_hidden[0] % settings.attention_heads == 0
    if settings.encoder == "attention" and adds_nothing and divides and at.steps < FEW_STEPS:
        return Choice("attention", "steps are few, and the state only lists what the agents see")
    return None


def critic_hidden(at: Situation, settings: Any) -> Choice | None:
    if settings.critic == "attention":
        return Choice((64,), "the critic's attention takes the place of its first layers")
    return None


def action_parts(at: Situation, settings: Any) -> Choice | None:
    return Choice(True, "an action has several parts") if at.spec.has_parts else None


def gamma(at: Situation, settings: Any) -> Choice:
    """A longer horizon than the rewards need only adds noise."""
    limit, steps = at.episode_steps, max(at.steps, at.data_steps)
    if not at.smooth_rewards:
        longest = 100 if at.rare_rewards else min(max(steps / 1_000, 10), 50)
        horizon = min(max(limit / 1.5, 10), longest) if limit else longest
        reason = "rewards are rare" if at.rare_rewards else "rewards come in lumps"
    else:
        parts = 5 if at.steps < FEW_STEPS else 2.5
        affordable = max(steps / 3_000, 20 if at.spec.has_box else 5)  # a body has momentum
        horizon = max(min(limit / parts if limit else 50, 50, affordable), 5)
        reason = "every step's reward gives guidance"
    length = f"episodes last {limit:,} steps" if limit else "episodes are long or vary"
    looks = f"so {horizon:.0f} steps ahead suit a run of {at.steps:,}"
    return Choice(round(1 - 1 / horizon, 3), f"{reason} and {length}, {looks}")


def _steps_within(values: int, at: Situation, settings: Any) -> int:
    """The steps of a minibatch whose observations have about so many values."""
    return max(values // (settings.agents_per_row(at.spec) * max(at.spec.obs_size, 1)), 32)


def _batch(size: int, reason: str, most: int) -> Choice:
    return Choice(size, reason) if size <= most else Choice(most, "the observations are large")


def _needs_many_passes(at: Situation) -> bool:
    """A Gaussian moves little in one pass, which only a run of millions makes up for."""
    return at.spec.has_box and at.steps < 4 * FEW_STEPS


def fresh_batch_steps(at: Situation, settings: Any) -> Choice:
    """Enough for 32 episodes, if the run still gets 30 batches, and more in a long run."""
    episodes = max(32 * at.longest_episode, 400) if at.longest_episode else 3_200
    size = min(max(episodes, at.steps // 250), max(at.steps // 30, 1))
    size = min(size, 2_048 if _needs_many_passes(at) else 3_200)
    size = min(max(size, at.steps // 800), 8_192)
    reason = f"a batch should hold many episodes, and the run gets {at.steps // size:,} batches"
    return _batch(size, reason, _steps_within(2**25, at, settings))


def single_step_batch_steps(at: Situation, settings: Any) -> Choice:
    """For a method that takes one gradient step on each batch."""
    size, most = min(max(at.steps // 1_000, 1), 640), _steps_within(2**25, at, settings)
    return _batch(size, f"that gives the run {at.steps // size:,} updates", most)


def epochs(at: Situation, settings: Any) -> Choice | None:
    if _needs_many_passes(at):
        return Choice(10, "a Gaussian moves little in one pass")
    if at.steps < FEW_STEPS:
        return Choice(10, "the run is short, so its steps are dear")
    return None


def trace(at: Situation, settings: Any) -> Choice:
    """λ of a policy gradient."""
    if _is_a_short_game(at):
        return Choice(0.3, "in a short game, a critic's guess is surer than the luck of one play")
    if _needs_many_passes(at) and settings.gamma > 0.95:
        return Choice(0.9, "a body's movement pays off over many steps")
    value = round(min(max(1 - 10 * (1 - settings.gamma), 0.5), 0.9), 2)
    return Choice(value, "advantages should reach about a tenth as far as gamma does")


def q_trace(at: Situation, settings: Any) -> Choice | None:
    """λ of a Q-learner. It is not corrected for exploring, so it should be short."""
    if settings.gamma <= 0.8:
        return Choice(0.3, "with so short a horizon, values need little help to spread")
    return None


def mixer(at: Situation, settings: Any) -> Choice | None:
    """By the usual gamma, since PBT may change the real one under weights that it keeps."""
    length = at.episode_steps or at.longest_episode
    if gamma(at, settings).value > 0.95 and (length is None or length > 10):
        return Choice("damped", "over so long a horizon, the paper's mixer lets values run away")
    return None


def time_limit(at: Situation, settings: Any) -> Choice | None:
    """A mixer's value of a cut episode's last state is a guess that no loss ever corrects."""
    ends_by_itself = at.longest_episode and not at.time_limit
    if ends_by_itself and at.takes_steps and mixer(at, settings):
        return Choice("end", "episodes end by themselves, and values run away in one that stalls")
    return None


def optimistic(at: Situation, settings: Any) -> Choice | None:
    length = at.episode_steps or at.longest_episode
    if length is None or length > 10:
        return Choice(False, "over many steps, utilities that shrug off losses drift apart")
    return None


def attention_width(at: Situation, settings: Any) -> Choice | None:
    if settings.encoder == "attention" and 64 % settings.attention_heads == 0:
        return Choice(64, "a value needs finer features than a choice does")
    return None


def last_action(at: Situation, settings: Any) -> Choice | None:
    if at.rare_rewards and not (at.spec.turn_based or at.spec.entities or at.spec.size == 1):
        return Choice(True, "a greedy search for rare rewards must notice that a move was blocked")
    return None


def q_lr(at: Situation, settings: Any) -> Choice | None:
    if at.rare_rewards:
        return Choice(1e-3, "with rare rewards, the actions' values differ little")
    return None


def entropy_bonus(at: Situation, settings: Any) -> Choice:
    if _is_a_short_game(at):
        falling = Schedule(start=0.2, end=0.08, shape="multiplicative", anneal_fraction=1)
        return Choice(falling, "an opponent would steer into the lines that a policy never tries")
    if at.spec.continuous:
        return Choice(0.003, "the entropy of a vector grows with its length")
    value = round(min(max(0.6 * (1 - settings.gamma), 0.01), 0.03), 3)
    return Choice(value, "one action counts for less, the further gamma looks")


def _is_a_short_game(at: Situation) -> bool:
    """In a long one, each action counts for so little that a pull would outweigh it."""
    is_short = at.longest_episode is not None and at.longest_episode <= SHORT_GAME_STEPS
    return at.opponents_learn and is_short and not at.spec.continuous


def magnet(at: Situation, settings: Any) -> Choice | None:
    if _is_a_short_game(at):
        return Choice(0.2, "opponents that both learn would chase each other in circles")
    return None


def advantage_floor(at: Situation, settings: Any) -> Choice | None:
    """Only normalised rewards have a known size. A cost of every step is no part of a prize."""
    if at.rare_rewards and settings.normalize_advantages and settings.normalize_rewards:
        reason = "rewards are rare, and a batch without any holds only the critic's noise"
        return Choice(float(f"{0.3 * at.reward_contrast:.1g}"), reason)
    return None


def own_reward_share(at: Situation, settings: Any) -> Choice | None:
    stated = "reward" in settings.model_fields_set and settings.reward != "auto"
    alone = settings.reward == "own" or at.spec.size == 1
    if stated or alone or at.shared_rewards or at.spec.turn_based or not at.rare_rewards:
        return None
    fading = Probability(start=1, end=0, anneal_fraction=1)
    return Choice(fading, "rewards are rare, and may be paid to the agent that earned them")


def warmup_steps(at: Situation, settings: Any) -> Choice:
    if at.data_steps:
        return Choice(0, "there is data to learn from at once")
    return Choice(min(at.steps // 50, 10_000), "that is 2% of the run, and at most 10,000")


def _interval(at: Situation, updates: int, usual: float, longest: float) -> Choice:
    """Only a tiny or guided run updates more often than `usual`, which copies would wait for."""
    shortest = min(max(at.steps / 2_500, 4.0), usual) / (4 if at.is_guided else 1)
    interval = min(max(at.steps / updates, shortest), longest)
    return Choice(interval, f"that gives the run {at.steps / interval:,.0f} updates")


def _usual_interval(settings: Any) -> float:
    """At 16, a learner holds up 16 fast copies a little. With entities, we accept that."""
    return 16.0 if settings.encoder == "attention" else 32.0


def steps_per_q_update(at: Situation, settings: Any) -> Choice:
    return _interval(at, 12_500, _usual_interval(settings), 200.0)


def steps_per_actor_update(at: Situation, settings: Any) -> Choice:
    if at.spec.has_box:
        return _interval(at, 100_000, 8.0 if settings.encoder == "attention" else 4.0, 160.0)
    return _interval(at, 12_500, _usual_interval(settings), 160.0)


def q_batch_steps(at: Situation, settings: Any) -> Choice:
    size = int(min(max(4 * settings.steps_per_update, 200), 800))
    return _batch(size, _reuse(size, settings), _steps_within(2**20, at, settings))


def actor_batch_steps(at: Situation, settings: Any) -> Choice:
    size = int(min(max(4 * settings.steps_per_update, 128), 256))
    return _batch(size, _reuse(size, settings), _steps_within(2**20, at, settings))


def _reuse(size: int, settings: Any) -> str:
    return f"each step is then learnt from {round(size / settings.steps_per_update, 1):g} times"
