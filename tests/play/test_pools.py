"""A frozen team that draws its player for each episode, and cross-play by method."""

import json
import shutil

import pytest
import torch

from marl_rllib import InputError, load_policy
from marl_rllib.compiling import tracer
from marl_rllib.experiment.reader import read_stored
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.pool import PoolPolicy
from tests.report.making import Dial, env, made_run, read_csv
from tests.support.command import succeeds
from tests.support.cues import Cues
from tests.support.making import config, rig, shake
from tests.support.paths import ROOT
from tests.support.roads import Tolls


def beside(frozen):
    return {"learner": {"agents": ["a_0"]}, "partner": {"agents": ["a_1"], "frozen": frozen}}


def test_each_episode_draws_one_player_and_keeps_it(tmp_path):
    seeds, other = made_run(tmp_path / "a", [1, 2]).path, made_run(tmp_path / "b", [3]).path
    (rules := tmp_path / "rules.py").write_text(
        "def four(seen, infos): return dict.fromkeys(seen, 4)\n"
        "def five(seen, infos): return dict.fromkeys(seen, 5)\n"
    )
    pool = [{"run": str(seeds), "trial": "all"}, str(other), f"{rules}:four", f"{rules}:five"]
    trial = {"teams": beside(pool), "resources": {"envs": 250}, "rollout": {"steps": 2}}
    made = rig("maddpg", Dial, {"steps": 4}, trial)
    rows = [made.collector.collect().batches["partner"].action[..., 0] for _ in range(4)]
    episodes = torch.cat([torch.cat(rows[:2], 1), torch.cat(rows[2:], 1)])
    assert (episodes == episodes[:, :1]).all() and not episodes[:250].equal(episodes[250:])
    counts = episodes[:, 0].bincount().tolist()
    assert counts[0] == 0 and counts[1:] == pytest.approx([100] * 5, abs=30)


@pytest.mark.parametrize("traced", [False, True])
def test_members_with_unlike_memories_play_as_they_do_alone(traced):
    kinds = [{}, {"memory": "gru", "last_action": True}, {"window": 3, "memory": "lstm"}]
    rigs = [rig("iql", Cues, **each) for each in kinds]
    members, game = [each.method.policy for each in rigs], rigs[0].collector.game
    for member in members:
        shake(member, 1)
    alone = [JointPolicy(game.env.spec, {"team": it}, 5, torch.Generator()) for it in members]
    pool = PoolPolicy(game.env.spec, members)
    joint = JointPolicy(game.env.spec, {"team": pool}, 5, torch.Generator())
    drawn = torch.tensor([0, 1, 2, 1, 2])
    joint.memories["team"].memory[..., 0] = 1.0 + drawn.unsqueeze(1)
    token = tracer.under_way.set(object() if traced else None)
    try:
        for _ in range(3):
            found, *wanted = (
                it.act(it.by_team(game.observation), False)["team"] for it in (joint, *alone)
            )
            assert found.equal(torch.stack(wanted)[drawn, torch.arange(5)])
            game.step(explore=True)
    finally:
        tracer.under_way.reset(token)


def test_a_run_keeps_its_pool_and_is_scored_and_exported_without_the_sources(
    marl_on_shared_ray, tmp_path
):
    marl, source, run = marl_on_shared_ray, made_run(tmp_path / "a", [1, 3]).path, tmp_path / "run"
    folder = source / "trials/seed-0/policy"
    for step in (100, 200):
        shutil.copy(folder / "last.safetensors", folder / f"step-{step}.safetensors")
    teams = beside({"run": "a", "trial": "all", "checkpoint": "all"})
    (file := tmp_path / "it.yaml").write_text(
        json.dumps({"env": env(), "teams": teams, "steps": 300})
    )
    status, said, errors = marl("train", file, "--algo", "ippo", "--out", run, "--debug")
    assert status == 0 and "a pool of 3 players" in said, errors
    stored = read_stored(run / "config.yaml").teams["partner"].frozen.players
    assert [(it.trial, it.checkpoint) for it in stored] == [
        ("seed-0", 100),
        ("seed-0", 200),
        ("seed-1", "last"),
    ]
    assert marl("resume", run, "--steps", 400, "--debug")[0] == 0
    shutil.rmtree(source)
    partner = json.loads(marl("evaluate", run, "--json", "--episodes", 600)[1])["teams"]["partner"]
    assert partner["mode"] == "pool" and partner["return"]["mean"] == pytest.approx(5 / 3, abs=0.15)
    assert marl("report", run, "--out", tmp_path / "report")[0] == 0
    assert marl("export", run, "--out", tmp_path / "bundle")[0] == 0
    seen = {"a_0": [1.0], "a_1": [1.0]}
    assert load_policy(tmp_path / "bundle").act(seen)["a_0"] == load_policy(run).act(seen)["a_0"]


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        ([], "at least one player"),
        (["random"] * 129, "the most is 128"),
        (["random", "nowhere"], "nowhere"),
    ],
)
def test_a_bad_pool_is_refused(pool, message):
    with pytest.raises(InputError, match=message):
        rig("iql", Dial, trial={"teams": beside(pool)})


def test_a_tournament_sums_up_by_method_with_held_out_partners(marl, tmp_path):
    alone, known = made_run(tmp_path / "a", [2, 4]).path, made_run(tmp_path / "k", [1]).path
    pooled = made_run(tmp_path / "b", [(8, 1)], teams=beside(str(known))).path
    new, out = made_run(tmp_path / "n", [0, 2]).path, tmp_path / "out"
    command = ["tournament", f"Pool={pooled}", f"Self-play={alone}", "--out", out, "--episodes", 2]
    status, said, errors = marl(*command, "--partner", new)
    assert status == 0 and "Held out" in said, errors
    kinds = ("method", "self_play", "other_seeds", "other_methods", "held_out")
    assert [[row[it] for it in kinds] for row in read_csv(out / "methods.csv")] == [
        ["Pool", "8", "", "5.5", "4.5"],
        ["Self-play", "3", "3", "5.5", "2"],
    ]
    assert "k is not held out, since Pool trained with it" in marl(*command, "--partner", known)[2]
    alone = marl("tournament", pooled, "random", "--out", out, "--episodes", 2, "--json")[1]
    assert json.loads(alone)["by_player"]["self_play"][0]["mean"] == 8


@pytest.mark.slow
@pytest.mark.parametrize("resources", [{"processes": 2}, {"env_runners": 2}], ids=str)
def test_a_pool_a_limit_and_scenarios_in_other_processes(build, marl, tmp_path, resources):
    source = build(config("iql", Tolls, steps=100, hidden=[8]))
    source.save_policy(tmp_path / "policy")
    keys = {
        "env": {"id": "tests.support.roads:Tolls", "scenarios": [{"rate": 1}, {"rate": 3}]},
        "teams": {"partner": {"agents": "bot_1", "frozen": ["policy", "random"]}},
        "algorithm": {"name": "ippo", "batch_steps": 100, "hidden": [16]},
        "constraints": {"toll": 4},
        "resources": {"envs": 4, **resources},
        "evaluation": {"every": 6000, "episodes": 100},
        "steps": 6000,
    }
    (file := tmp_path / "it.yaml").write_text(json.dumps(keys))
    succeeds("train", file, "--out", tmp_path / "run", cwd=ROOT)
    found = json.loads(marl("evaluate", tmp_path / "run", "--json", "--episodes", 300)[1])
    assert found["within_limits"] and found["return"]["mean"] > 1.7  # heedless play would pay 8
