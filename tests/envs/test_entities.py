import numpy as np
import pytest
import torch
from gymnasium import spaces

from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.gymnasium_spaces import with_tables
from marl_rllib.envs.spaces.observations import ObservationCodec
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from tests.support.crowds import MARKS, market
from tests.support.making import rig
from tests.support.tuning import experiment_of


def made(section):
    return make_env(EnvSettings.parse(section, "env"), 2)


@pytest.mark.parametrize("form", ["flat", "list"])
def test_tables_marks_and_sequences_give_the_same_entities(form):
    found = []
    for env in (made(market()), made(market(form=form))):
        env.seed(0)
        obs, entities = env.reset().obs, env.spec.entities
        found.append((entities.plain_values(obs), entities.rows(obs, "items")[..., -2:]))
        assert EnvSpec.from_json(env.spec.to_json()).entities == entities
    torch.testing.assert_close(*found)


def test_an_item_of_zeros_is_present_and_too_many_are_refused():
    item = spaces.Dict(at=spaces.Box(-1, 1, (1,)), kind=spaces.Discrete(2))
    codec, out = ObservationCodec(with_tables(spaces.Sequence(item), 2)), np.ones(8)
    codec.write(({"at": [0.0], "kind": 1},), out, "it")
    assert out.tolist() == [1, 0, 0, 1, 0, 0, 0, 0]
    with pytest.raises(InputError, match=r"it has 3 items, and env.max_entities is 2"):
        codec.write(({"at": [0.0], "kind": 1},) * 3, out, "it")


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("simple_spread", {"N": 4}),
        ("simple_tag", {"num_good": 2, "num_obstacles": 3}),
        ("simple_adversary", {"N": 3}),
    ],
)
def test_the_particle_tasks_come_marked(name, kwargs):
    twin = made({"id": f"batched/{name}", "kwargs": kwargs})
    real = made({"id": f"mpe2.{name}_v{3 if 'adv' in name else 4}", "kwargs": kwargs})
    assert real.spec.agents_entities == twin.spec.agents_entities
    twin.reset()
    obs = twin.step(torch.ones(2, twin.spec.size, dtype=torch.long)).observation.obs
    sides = [agent.partition("_")[0] for agent in twin.spec.agents]
    for at, entities in enumerate(twin.spec.agents_entities):
        others = [n for n in range(len(sides)) if n != at]
        mates = [n for n in others if sides[n] == sides[at]]
        members = {"others": others, "teammates": mates, "opponents": sorted({*others} - {*mates})}
        for kind in entities.kinds:
            rows = entities.rows(obs[:, at], kind).transpose(0, 1)
            places = twin.landmarks if kind == "landmarks" else twin.position[:, members[kind]]
            torch.testing.assert_close(rows[..., :2], places - twin.position[:, at, None])
            if rows.shape[-1] == 4:
                torch.testing.assert_close(rows[..., 2:], twin.velocity[:, members[kind]])


@pytest.mark.slow
def test_smax_attacks_point_at_enemies_that_are_seen():
    env, attacks = made({"id": "smax/5m_vs_6m"}), 0
    entities = env.spec.entities
    assert (entities.count("allies"), entities.count("enemies"), entities.plain_size) == (4, 6, 10)
    env.reset()
    for _ in range(25):
        seen = env.step(torch.ones(2, 5, dtype=torch.long)).observation
        visible = entities.rows(seen.obs, entities.targets).any(-1).movedim(0, -1)
        assert not (seen.legal[..., -6:] & ~visible).any()
        attacks += int(seen.legal[..., -6:].sum())
    assert attacks


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (market(form="flat") | {"entities": [2, MARKS[1]]}, "marks 8 values, and agent 'buyer_0'"),
        (market(form="flat") | {"entities": {"byer": MARKS}}, "none of byer is an agent's prefix"),
        (market(form="flat") | {"entities": [{"size": 1, "count": "rst"}]}, "mean 'rest'"),
        (market(form="flat") | {"entities": []}, "the observations have no entities"),
        (market("item"), "Did you mean 'items'"),
        (market(continuous=True) | {"targets": "items"}, "needs a Discrete space"),
        (market(form="list") | {"max_entities": None}, "once env.max_entities is set"),
        (market() | {"max_entities": 3}, "no observation space holds a Sequence"),
    ],
)
def test_marks_that_do_not_fit_are_refused(section, message):
    with pytest.raises(InputError, match=message):
        made(section)


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("iql", "batched/matrix", {"encoder": "attention"}, "needs sets of entities"),
        ("iql", market(), {"encoder": "attention", "attention_heads": 5}, "should divide"),
        ("ippo", market(), {"critic": "attention"}, "with a central critic"),
        ("iql", market(places=""), {"communication": "graph"}, "supplies neither"),
        ("iql", "batched/ising", {"communication": "graph", "max_neighbors": 3}, "a list of 4"),
    ],
)
def test_what_attention_cannot_do_is_refused(algorithm, env, settings, message):
    with pytest.raises(InputError, match=message):
        rig(algorithm, trial={"env": env}, **settings)


def test_marks_that_nothing_reads_are_pointed_out():
    assert "env.targets has no effect" in rig("iql", trial={"env": market()}).plan.warnings[0]


def test_a_prefix_in_env_entities_keeps_its_case(tmp_path):
    section = {"id": "batched/simple_spread", "entities": {"Red": MARKS}}
    assert list(experiment_of(tmp_path, env=section, algorithm="iql").env.entities) == ["Red"]
