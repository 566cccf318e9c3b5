"""Films a saved policy on fresh episodes."""

from collections.abc import Mapping
from contextlib import closing

from PIL import Image

from marl_rllib.envs.pictures.camera import Camera
from marl_rllib.errors import InputError
from marl_rllib.experiment.schema import Experiment
from marl_rllib.play.scores import line_up
from marl_rllib.play.video import Video
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.seeds import derive
from marl_rllib.training.evaluation import play_episodes
from marl_rllib.training.metrics import team_returns

MOST_STEPS = 1_000  # of an episode, unless evaluation.max_episode_steps says otherwise
MOST_FPS = 50  # browsers slow down a GIF that is faster
_PAUSE_SECONDS = 0.5  # at the end of each episode


def cast(
    saved: SavedPolicy, trial: str, checkpoint: str, against: str | None, team: str | None
) -> dict[str, TeamPolicy]:
    """Who plays each team: `against` plays all but `team`."""
    if against and len(saved.policies) == 1:
        raise InputError("--against: the run has one team, so there is no other side to play.")
    policies, opponents = line_up(saved, trial, checkpoint, against, team)
    return policies | opponents


def film(
    video: Video,
    experiment: Experiment,
    saved: SavedPolicy,
    policies: Mapping[str, TeamPolicy],
    *,
    episodes: int,
    seed: int,
    sample: bool,
    fps: float | None,
) -> list[tuple[int, list[float]]]:
    """Returns each episode's length, and its return for each team."""

    def show(picture: Image.Image, starts_an_episode: bool) -> None:
        if starts_an_episode:
            video.hold(_PAUSE_SECONDS)
        video.add(picture)

    with closing(Camera(experiment.env, show)) as camera:
        camera.spec.require_like(saved.spec, experiment.env.name)
        video.fps = fps or min(camera.fps, MOST_FPS)
        played = play_episodes(
            camera,
            policies,
            episodes,
            seed=derive(seed, "scoring"),  # so one episode is the one that `marl evaluate` scores
            max_steps=experiment.evaluation.max_episode_steps or MOST_STEPS,
            explore=sample,
        )
    video.hold(_PAUSE_SECONDS)
    returns = [team_returns(played, camera.spec, each.spec).tolist() for each in policies.values()]
    return [(steps, rest) for steps, *rest in zip(played.lengths.tolist(), *returns, strict=True)]
