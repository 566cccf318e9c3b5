"""Films a player on fresh episodes."""

from contextlib import closing
from typing import NamedTuple

from PIL import Image

from marl_rllib.envs.pictures.camera import Camera
from marl_rllib.games.episodes import play_episodes
from marl_rllib.play.players import Match
from marl_rllib.play.video import Video
from marl_rllib.policy.team import in_mode
from marl_rllib.seeds import derive
from marl_rllib.training.metrics import team_returns

MOST_STEPS = 1_000  # of an episode, unless evaluation.max_episode_steps says otherwise
MOST_FPS = 50  # browsers slow down a GIF that is faster
_PAUSE_SECONDS = 0.5  # at the end of each episode


class Filmed(NamedTuple):
    """With an entry for each episode in each list."""

    lengths: list[int]
    cut: list[bool]
    returns: dict[str, list[float]]  # by team
    modes: dict[str, str]  # by team


def film(
    video: Video,
    match: Match,
    *,
    episodes: int,
    seed: int,
    sample: bool | None,
    fps: float | None,
) -> Filmed:
    experiment = match.experiment

    def show(picture: Image.Image, starts_an_episode: bool) -> None:
        if starts_an_episode:
            video.hold(_PAUSE_SECONDS)
        video.add(picture)

    with closing(Camera(experiment.env, show)) as camera:
        policies = in_mode(match.playing_together(camera.spec), sample)
        video.fps = fps or min(camera.fps, MOST_FPS)
        played = play_episodes(
            camera,
            policies,
            episodes,
            seed=derive(seed, "scoring"),  # so one episode is the one that `marl evaluate` scores
            max_steps=experiment.evaluation.max_episode_steps or MOST_STEPS,
        )
    video.hold(_PAUSE_SECONDS)
    returns = {name: team_returns(played, camera.spec, it.spec) for name, it in policies.items()}
    return Filmed(
        played.lengths.tolist(),
        played.cut.tolist(),
        {name: each.tolist() for name, each in returns.items()},
        {name: policy.mode for name, policy in policies.items()},
    )
