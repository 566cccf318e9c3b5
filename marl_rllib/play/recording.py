"""Records a player's episodes as a dataset."""

from contextlib import closing
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marl_rllib.datasets.writer import DatasetWriter, Moments
from marl_rllib.envs.protocol import BatchedEnv, Observation
from marl_rllib.envs.spaces.gymnasium_spaces import leaves
from marl_rllib.games.episodes import globals_for, new_game
from marl_rllib.games.game import Episodes, Game
from marl_rllib.play.players import Match
from marl_rllib.play.scores import episode_limit, scoring_env, with_interval
from marl_rllib.policy.team import in_mode
from marl_rllib.redaction import without_folders, without_secrets
from marl_rllib.seeds import derive
from marl_rllib.storage import Place
from marl_rllib.training.metrics import team_returns

STEPS_FOR_EACH_COPY, MOST_COPIES = 200, 128


def record(
    match: Match, folder: Place, *, steps: int, seed: int, sample: bool | None
) -> dict[str, Any]:
    """Whole episodes, until there are `steps` steps. It gives what `marl record --json` prints."""
    experiment, copies = match.experiment, min(steps // STEPS_FOR_EACH_COPY + 1, MOST_COPIES)
    seed, limit = derive(seed, "recording"), episode_limit(experiment, filter(None, [match.trial]))
    opened = scoring_env(experiment.env, experiment.resources, match.field.spec, copies)
    with closing(opened) as env, globals_for(env, seed):
        policies = in_mode(match.playing_together(env.spec), sample)
        env.adjust(strict_state=True)
        with_state, precise = not env.no_state, _has_64_bits(env)
        game = new_game(env, policies, None, seed, limit, with_state, precise)
        about = {"env": experiment.env.name, "player": match.player.name.partition("?")[0]}
        writer = DatasetWriter(
            folder, env.spec, list(env.reductions), without_folders(without_secrets(about))
        )
        try:
            played = EpisodeRecorder(game, writer, env).play(steps)
        finally:
            writer.flush()
    first = next(iter(policies.values())).spec
    return {
        "episodes": len(played),
        "steps": int(played.lengths.sum()),
        "episodes_cut": int(played.cut.sum()),
        "max_episode_steps": limit,
        "return": with_interval(team_returns(played, env.spec, first)),
        "modes": {name: policy.mode for name, policy in policies.items()},
        "files": writer.files,
        "bytes": writer.bytes,
    }


def _has_64_bits(env: BatchedEnv) -> bool:
    parts = (leaf for space in env.spec.observation_spaces for leaf in leaves(space))
    return any(isinstance(it, spaces.Box) and it.low.itemsize == 8 for it in parts)


def _in_play(seen: Observation) -> Tensor:
    return seen.acting if seen.waiting is None else seen.acting | seen.waiting


class EpisodeRecorder:
    def __init__(self, game: Game, writer: DatasetWriter, env: BatchedEnv) -> None:
        self._game, self._writer, self._pauses = game, writer, env.in_python
        self._infos, seen = list(env.reductions), game.observation
        self._with_state = env.with_state and not seen.state.equal(seen.obs.flatten(1))
        self._episode = np.full(env.copies, -1)  # that each copy records, if any
        self._time = np.zeros(env.copies, np.int32)
        self._begun = 0

    def play(self, steps: int) -> Episodes:
        game, kept, ended, taken = self._game, list[Episodes](), 0, 0
        while self._begin(steps - taken, taken / ended if ended else steps):
            active, before = self._episode >= 0, game.observation
            move = game.step(False, torch.from_numpy(active) if self._pauses else None)
            over = (move.terminated | move.truncated).numpy()
            counts = active if move.lost is None else active & ~move.lost.numpy()
            self._time[~active] += not self._pauses
            self._write_step(
                before, game.policy.for_env(move.actions), move.terminated, move.truncated, counts
            )
            self._time[active] += 1
            if over.any():
                self._write(game.last_step.observation, counts & over)
                episodes = game.finished()
                kept.append(episodes.where(torch.from_numpy(active)[episodes.copy]))
                ended, taken = ended + len(kept[-1]), taken + int(kept[-1].lengths.sum())
                self._episode[over], self._time[over] = -1, 0
        return Episodes.join(kept)

    def _begin(self, wanted: int, usual_length: float) -> bool:
        """Begins as many episodes as the `wanted` steps seem to need. False once all are there."""
        active = self._episode >= 0
        expected = np.maximum(self._time[active] + 1, usual_length).sum()
        count = max(int(np.ceil((wanted - expected) / usual_length)), 0)
        ready = (~active & (self._time == 0)).nonzero()[0][:count]
        self._episode[ready] = self._begun + np.arange(len(ready))
        self._begun += len(ready)
        return wanted > 0 or bool(active.any())

    def _write_step(
        self, before: Observation, action: Tensor, ended: Tensor, cut: Tensor, copies: Any
    ) -> None:
        step, playing = self._game.last_step, _in_play(before)
        terminated = playing & (ended.unsqueeze(1) | ~step.observation.alive)
        truncated = playing & ~terminated & (cut.unsqueeze(1) | ~_in_play(step.observation))
        unknown = torch.full((len(action),), torch.nan)
        info = [step.info.get(name, unknown).float().unsqueeze(1) for name in self._infos]
        outcome = {"action": action, "reward": step.reward, "terminated": terminated}
        outcome |= {"truncated": truncated, "info": torch.cat([step.reward[:, :0], *info], 1)}
        self._write(before, copies, outcome)

    def _write(
        self, seen: Observation, copies: Any, outcome: dict[str, Tensor] | None = None
    ) -> None:
        """Without an `outcome`, it is an episode's final frame."""
        if not copies.any():
            return
        nobody, spec = torch.zeros_like(seen.acting), self._game.env.spec
        blank = {
            "action": torch.zeros_like(seen.legal, dtype=torch.float32)
            if spec.continuous
            else nobody.long(),
            "reward": nobody.float(),
            "terminated": nobody,
            "truncated": nobody,
            "info": torch.full((len(nobody), len(self._infos)), torch.nan),
        }
        shown = {name: getattr(seen, name) for name in ("obs", "legal", "alive", "acting")}
        shown["waiting"] = nobody if seen.waiting is None else seen.waiting
        shown["state"] = seen.state if self._with_state else seen.obs[:, 0, :0]
        arrays = {name: each.numpy()[copies] for name, each in (shown | (outcome or blank)).items()}
        final = np.full(copies.sum(), outcome is None)
        self._writer.add(
            Moments(episode=self._episode[copies], step=self._time[copies], final=final, **arrays)
        )
