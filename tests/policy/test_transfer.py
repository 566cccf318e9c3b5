"""Saved policies with other numbers of agents and entities, in part, and for many environments."""

import json

import numpy as np
import pytest
import torch

from marl_rllib import load_policy
from marl_rllib.deploy.deployed import Policy
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError
from marl_rllib.play.export import export_bundle
from marl_rllib.policy import store
from marl_rllib.policy.fitting import fitted, regrouped
from marl_rllib.policy.store import SavedPolicy
from tests.support.crowds import FREE, Market, market
from tests.support.cues import Taxis
from tests.support.deploying import assert_same_play, save
from tests.support.envs import Skirmish
from tests.support.making import losses, rig


def spec_of(section):
    return make_env(EnvSettings.parse(section), 1).spec


@pytest.mark.parametrize("form", ["table", "flat", "list"])
def test_a_loaded_policy_or_bundle_finds_the_size_from_what_it_sees(tmp_path, form):
    settings = {**FREE, "memory": "gru", "communication": "graph"}
    save(tmp_path / "policy", "mappo", trial={"env": market(form=form)}, **settings)
    export_bundle(str(tmp_path / "policy"), tmp_path / "bundle")
    saved = SavedPolicy.open(tmp_path / "policy")
    loaded = load_policy(tmp_path / "bundle")
    for agents, items in ((5, 7), (2, 2), (3, 4)) if form != "list" else ((5, 4),):
        spec = spec_of(market(agents=agents, items=items, form=form))
        told = Policy(spec, regrouped(saved.policies, spec, "env"))
        assert_same_play(Market(agents, items, form), told, loaded)


@pytest.mark.parametrize(
    ("algorithm", "settings", "kwargs", "said"),
    [
        ("iql", {}, {"agents": 4}, r"network.identity is \[3, 16\].* \[4, 16\].* agent_id: false"),
        ("iql", {"share_weights": False}, {"agents": 2}, "share_weights: true"),
        ("madqn", FREE, {"agents": 4}, "network.first.weight.* another algorithm"),
        ("iql", {"agent_id": False}, {"items": 5}, "network.first.weight.* encoder: attention"),
        ("iql", {**FREE, "last_action": True}, {"items": 5}, "last_action: false"),
        ("iql", FREE, {"form": "list"}, "observes 1 plain values, 4 items of 3"),
        ("iql", FREE, {"continuous": True}, "trained for 1 plain values, 4 items of 2; its last"),
    ],
)
def test_an_error_names_the_weight_and_the_setting(tmp_path, algorithm, settings, kwargs, said):
    saved = SavedPolicy.open(save(tmp_path, algorithm, trial={"env": market()}, **settings))
    with pytest.raises(InputError, match=said):
        regrouped(saved.policies, spec_of(market(**kwargs)), "env")


def test_a_loaded_policy_that_cannot_grow_says_why_and_goes_on(tmp_path):
    policy = load_policy(save(tmp_path, "iql", trial={"env": market()}))
    with pytest.raises(InputError, match="agent_id: false"):
        policy.act(*Market(4).reset())
    assert len(policy.act(*Market().reset())) == 3


def test_starting_from_another_size_keeps_what_fits(tmp_path):
    def afresh(**settings):
        small, large = (
            rig("maddpg", trial={"env": market(agents=n)}, seed=n, **FREE, **settings)
            for n in (2, 5)
        )
        names = large.method.start_from(small.league.weights()["team"])
        torch.testing.assert_close(
            large.method.policy.state_dict(), small.method.policy.state_dict()
        )
        return names

    assert afresh() == ["critics"] and afresh(critic="attention") == []


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_some_of_a_frozen_team_act_as_they_did_in_it(tmp_path, shared, continuous):
    kwargs = {"continuous": continuous}
    settings = {"share_weights": shared, "memory": "gru", "window": 2, "last_action": True}
    whole = save(tmp_path / "whole", "mappo", Skirmish, kwargs, **settings)
    teams = {
        "new": {"agents": ["unit_0"]},
        "old": {"agents": ["unit_1", "unit_2"], "frozen": whole},
    }
    made = rig("maddpg", Skirmish, kwargs, {"teams": teams})
    assert all(each.mean().isfinite() for each in losses(made.method, made.batch()).values())
    store.write_description(tmp_path / "mixed", made.plan.spec, made.plan.describe_teams())
    store.write_weights(tmp_path / "mixed", ["last"], made.league.weights(), 0)
    export_bundle(str(tmp_path / "mixed"), tmp_path / "bundle")
    before, after, env = load_policy(whole), load_policy(tmp_path / "bundle"), Skirmish(continuous)
    for seed in range(5):
        seen, infos = env.reset(seed=seed)
        before.reset(), after.reset()
        while env.agents:
            seen = {agent: seen[agent] for agent in env.agents}
            expected, found = before.act(seen, infos), after.act(seen, infos)
            for agent in seen.keys() - {"unit_0"}:
                np.testing.assert_allclose(found[agent], expected[agent], atol=1e-5)
            seen, *_, infos = env.step(expected)


def test_a_batch_acts_as_so_many_policies_would(tmp_path):
    save(tmp_path, "mfq", memory="gru", window=2)
    batch, singles = load_policy(tmp_path).batch(3), [load_policy(tmp_path) for _ in range(3)]
    envs = [Skirmish() for _ in singles]
    moments = [env.reset(seed=seed) for seed, env in enumerate(envs)]
    for _ in range(30):
        values = batch.values(*zip(*moments, strict=True))
        actions = batch.act(*zip(*moments, strict=True))
        assert actions == [each.act(*it) for each, it in zip(singles, moments, strict=True)]
        assert actions == [{a: 1 + q.argmax() for a, q in each.items()} for each in values]
        for at, env in enumerate(envs):
            seen, *_, infos = env.step(actions[at])
            moments[at] = {agent: seen[agent] for agent in env.agents}, infos
            if not env.agents:
                moments[at] = env.reset()
                batch.reset(at), singles[at].reset()
    with pytest.raises(InputError, match="a list of 3"):
        batch.act([moments[0][0]])


@pytest.mark.parametrize("algorithm", ["iql", "mfq", "mappo"])
def test_probabilities_are_those_of_sampling(tmp_path, algorithm):
    policy = load_policy(save(tmp_path, algorithm, trial={"env": market(None)}))
    seen, infos = Market().reset(seed=3)
    chances, batch = policy.probabilities(seen, infos), policy.batch(2_000)
    batch.reset(seed=0)
    drawn = batch.act([seen] * 2_000, [infos] * 2_000, sample=True)
    for agent, each in chances.items():
        counts = np.bincount([actions[agent] for actions in drawn], minlength=5)
        np.testing.assert_allclose(counts / 2_000, each, atol=0.04)
    if algorithm == "mappo":
        with pytest.raises(InputError, match="Ask for probabilities"):
            policy.values(seen, infos)


def test_a_bundle_runs_its_own_communication_only_when_told(tmp_path):
    own = "tests.support.crowds:Mean"
    settings = {"communication": own, "communication_kwargs": {"gain": 0.1}, "agent_id": False}
    save(tmp_path / "policy", "iql", trial={"env": market(None)}, **settings)
    export_bundle(str(tmp_path / "policy"), tmp_path / "bundle")
    with pytest.raises(InputError, match=r"communication='path/to/file.py:Class'"):
        load_policy(tmp_path / "bundle")
    told = load_policy(tmp_path / "bundle", communication=own)
    assert_same_play(Market(5), load_policy(tmp_path / "policy"), told)


@pytest.mark.slow
@pytest.mark.parametrize("communication", ["attention", "graph"])
def test_onnx_takes_another_size(tmp_path, communication):
    settings = {**FREE, "attention_layers": 1, "communication": communication, "memory": "gru"}
    save(tmp_path / "policy", "iql", trial={"env": market()}, **settings)
    larger = EnvSettings.parse(market(agents=5, items=6))
    export_bundle(str(tmp_path / "policy"), tmp_path / "bundle", onnx=True, env=larger)
    graph = json.loads((tmp_path / "bundle/bundle.json").read_text())["teams"]["team"]["onnx"]
    assert graph["inputs"]["legal"]["shape"] == ["batch", 5, 7]
    assert_same_play(
        Market(5, 6), load_policy(tmp_path / "policy"), load_policy(tmp_path / "bundle")
    )


@pytest.mark.parametrize("how", ["regrouped", "fitted"])
def test_other_entities_in_a_vector_of_the_same_length(how):
    def tag(good, obstacles):
        return {
            "id": "batched/simple_tag",
            "kwargs": {"num_good": good, "num_obstacles": obstacles},
        }

    trial = {"env": tag(1, 3), "teams": {"adversary": {}, "agent": "random"}}
    plan, other = rig("iql", trial=trial, **FREE).plan, spec_of(tag(2, 1))
    policies = {name: team.build_policy() for name, team in plan.teams.items()}
    team = other.subset(policies["adversary"].spec.agents)
    assert team.obs_size == policies["adversary"].spec.obs_size
    if how == "fitted":
        found = fitted(policies["adversary"], team, "env").spec.entities
    else:
        found = regrouped(policies, other, "env")["adversary"].spec.entities
    assert (found.count("landmarks"), found.count("opponents")) == (1, 2)


def test_a_critic_with_other_layers_is_listed_as_afresh():
    deep = rig("mappo", trial={"env": market()})
    shallow = rig("mappo", trial={"env": market()}, critic_hidden=[64])
    assert "critic" in shallow.method.start_from(deep.league.weights()["team"])


@pytest.mark.parametrize("more", [{"communication": "attention"}, {"attention_layers": 1}], ids=str)
def test_init_from_does_not_silently_drop_layers_of_the_policy(more):
    source = rig("iql", trial={"env": market()}, **FREE, **more)
    with pytest.raises(InputError, match="is absent, and was"):
        rig("iql", trial={"env": market()}, **FREE).method.start_from(
            source.league.weights()["team"]
        )


def test_an_agent_that_joins_late_wipes_no_memory(tmp_path):
    save(tmp_path, "iql", trial={"env": market()}, **FREE, memory="gru")
    spec, larger = spec_of(market(agents=5)), Market(5)
    told = Policy(spec, regrouped(SavedPolicy.open(tmp_path).policies, spec, "env"))
    loaded, (seen, infos) = load_policy(tmp_path), larger.reset(seed=0)
    first = larger.agents[:3]
    for policy in (told, loaded):
        policy.reset(env=larger)
        for _ in range(2):
            policy.act({a: seen[a] for a in first}, {a: infos[a] for a in first})
    expected, found = told.values(seen, infos), loaded.values(seen, infos)
    for agent in first:
        np.testing.assert_allclose(found[agent], expected[agent], atol=1e-5)


def test_the_error_for_more_actions_names_env_targets(tmp_path):
    saved = SavedPolicy.open(save(tmp_path, "iql", trial={"env": market(None)}, **FREE))
    with pytest.raises(InputError, match=r"(?s)network\.head.*env\.targets"):
        regrouped(saved.policies, spec_of(market(None, items=5)), "env")


@pytest.mark.parametrize("given", [set, iter, np.array])
def test_a_batch_resets_the_environments_in_any_iterable(tmp_path, given):
    save(tmp_path, "iql", trial={"env": market()}, **FREE, memory="gru")
    batch, (seen, infos) = load_policy(tmp_path).batch(np.int64(3)), Market().reset(seed=0)
    fresh = batch.values([seen] * 3, [infos] * 3)
    batch.act([seen] * 3, [infos] * 3)
    batch.reset(given([0, 2]))
    pairs = zip(fresh, batch.values([seen] * 3, [infos] * 3), strict=True)
    agent = next(iter(seen))
    assert [np.allclose(a[agent], b[agent]) for a, b in pairs] == [True, False, True]


def test_statistics_for_each_agent_are_named_as_what_ties_a_policy(tmp_path):
    saved = save(
        tmp_path, "iql", "batched/ising", agent_id=False, normalize_observations="per_agent"
    )
    larger = spec_of({"id": "batched/ising", "kwargs": {"size": 5}})
    with pytest.raises(InputError, match="train with normalize_observations: true"):
        regrouped(SavedPolicy.open(saved).policies, larger, "env")


def test_a_bundle_seats_new_names_in_each_environment_and_says_when_it_is_full(tmp_path):
    export_bundle(str(save(tmp_path / "saved", "iql", Taxis)), tmp_path / "bundle")
    batch, cue = load_policy(tmp_path / "bundle").batch(2), [1, 0, 0]
    for trip in range(20):
        seen = [{f"taxi_{trip}{copy}": cue} for copy in ("00", "11")]
        for answers in (batch.probabilities(seen), batch.act(seen)):
            assert [each.keys() for each in answers] == [each.keys() for each in seen]
    with pytest.raises(InputError, match=r"one more than the 8 that env\.max_agents"):
        batch.act([{f"taxi_{number}": cue for number in range(9)}] * 2)
