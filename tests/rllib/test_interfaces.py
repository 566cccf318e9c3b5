"""RLlib's modules, learners, weights and checkpoints, used as an RLlib user would."""

import inspect
import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

import marl_rllib
from marl_rllib import InputError, JointLearner, MARLCallback, TeamModule, load_policy
from marl_rllib.runs.folder import Run
from marl_rllib.runs.packing import pack
from tests.support.command import succeeds
from tests.support.envs import Cue, Skirmish
from tests.support.making import config, finish, same, weights
from tests.support.manual import write_files
from tests.support.paths import ROOT
from tests.support.populations import Flock


def small(algorithm="qmix", env=Cue, kwargs=None, **settings):
    made = config(algorithm, env, kwargs, **{"steps": 200, "batch_steps": 20, **settings})
    return made.training(hidden=[8]).env_runners(envs=4).evaluation(every=200, episodes=4)


def trained_weights(algorithm):
    return {key: each for key, each in weights(algorithm).items() if key[1].endswith("weight")}


class Still(JointLearner):
    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        assert module_id == "team" and tuple(fwd_out) == tuple(batch["phases"])
        scale = config.learner_config_dict.get("scale", 0)
        return scale * super().compute_loss_for_module(fwd_out=fwd_out)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("algorithm", ["qmix", "mappo"])
def test_a_learners_loss_is_the_one_that_trains(build, traced_only, algorithm, compiled):
    made = small(algorithm).learners(learner_class=Still).resources(compile=compiled)
    still = build(made)
    before = trained_weights(still)
    assert finish(still)["loss/team/updates"] and same(before, trained_weights(still))
    assert bool(traced_only) == compiled
    moving = build(made.learners(learner_config_dict={"scale": 1}))
    finish(moving)
    assert not same(before, trained_weights(moving))


def test_a_learners_update_and_its_hooks_see_each_collection(build):
    seen = []

    class Counting(JointLearner):
        def update(self, *args, **kwargs):
            seen.append("update")
            return super().update(*args, **kwargs)

        def before_gradient_based_update(self, *, timesteps):
            seen.append(timesteps["num_env_steps_sampled_lifetime"])

        def after_gradient_based_update(self, *, timesteps):
            seen.append("after")

    finish(build(small(steps=40).learners(learner_class=Counting)))
    assert seen == ["update", 20, "after", "update", 40, "after"]


class Scripted(TeamModule):
    """Explores with the last action, plays the cue, and has a weight that only its loss moves."""

    def setup(self):
        super().setup()
        self.level = torch.nn.Parameter(torch.tensor(float(self.model_config["level"])))

    def forward_exploration(self, batch, **kwargs):
        return {"actions": torch.full(batch["obs"].shape[:2], 2)}

    def _forward_inference(self, batch, **kwargs):
        return {"actions": batch["obs"].argmax(-1)}

    def _forward_train(self, batch, **kwargs):
        losses = super()._forward_train(batch, **kwargs)
        losses["q"].entries = losses["q"].entries + self.level
        return losses


@pytest.mark.parametrize("by_team", [False, True])
def test_a_modules_forward_passes_are_the_ones_that_act_and_learn(build, tmp_path, by_team):
    spec = RLModuleSpec(module_class=Scripted, model_config={"level": 5})
    spec = MultiRLModuleSpec(rl_module_specs={"team": spec}) if by_team else spec
    algorithm = build(small().rl_module(rl_module_spec=spec))
    assert finish(algorithm)["evaluation/return/mean"] == 5
    assert algorithm.env_runner.sample().batches["team"].action.eq(2).all()
    assert 4.9 < algorithm.get_module().level < 5
    with pytest.warns(UserWarning, match="without Scripted's changes"):
        algorithm.save_policy(tmp_path / "policy")
    assert load_policy(tmp_path / "policy").act({"a_0": [1, 0, 0]}).keys() == {"a_0"}


@pytest.mark.slow
def test_the_manuals_module_and_learner_train_on_remote_workers(build, tmp_path):
    write_files("python.md", tmp_path)
    made = runpy.run_path(str(tmp_path / "decay.py"))["config"].training(steps=100, batch_steps=50)
    algorithm = build(made.env_runners(num_env_runners=1, envs=2).learners(num_learners=1))
    assert finish(algorithm)["loss/team/updates"]
    assert "Decaying" in algorithm.on_learner(lambda learner: str(type(learner).__mro__))
    assert algorithm.samplers.first(lambda it: type(it.module["team"]).__name__) == "Restless"


@pytest.mark.slow
def test_one_failing_learner_of_two_ends_the_wait_with_its_error(build):
    class Failing(JointLearner):
        def before_gradient_based_update(self, *, timesteps):
            if torch.distributed.get_rank():
                raise ValueError("the second one broke")

    algorithm = build(small().learners(learner_class=Failing, num_learners=2))
    with pytest.raises(ray.exceptions.RayTaskError, match="the second one broke"):
        algorithm.train()


def test_a_module_acts_on_plain_tensors(build):
    module = build(small(env=Skirmish)).get_module()
    obs = torch.randn(50, 3, 4)
    q = module.policy.network(obs[:, None], None, None)[:, 0]
    sizes = torch.tensor([4, 3, 2])
    q[:, torch.arange(4) >= sizes[:, None]] = -torch.inf
    assert module.forward_inference({"obs": obs.numpy()}).keys() == {"actions"}
    assert module.forward_inference({"obs": obs})["actions"].equal(q.argmax(-1))
    drawn = module.forward_exploration({"obs": obs})["actions"]
    assert drawn.amax(0).equal(sizes - 1) and not drawn.equal(q.argmax(-1))
    only = torch.tensor([0, 1, 0, 0]).expand(50, 3, 4)
    assert module.forward_exploration({"obs": obs, "action_mask": only})["actions"].eq(1).all()
    assert not module.is_stateful()
    with pytest.raises(InputError, match=r"should be \[copies, 3 agents, 4 values\]"):
        module.forward_inference({"obs": obs[0]})


def test_a_module_with_memory_hands_its_state_on(build):
    module, obs = build(small(memory="gru")).get_module(), torch.randn(5, 2, 3)
    assert module.is_stateful() and module.get_initial_state()["memory"].shape == (2, 8)
    first = module.forward_inference({"obs": obs})["state_out"]
    second = module.forward_inference({"obs": obs, "state_in": first})["state_out"]
    acting = torch.ones(5, 2, 2, dtype=torch.bool)
    twice = module.policy.network(
        torch.stack([obs] * 2, 1), torch.zeros(5, 2, 8), acting, head=False
    )
    torch.testing.assert_close(torch.stack([first["memory"], second["memory"]], 1), twice)


def test_a_mean_field_module_works_out_its_mean_action(build):
    algorithm = build(small("mfq", Flock, {"size": 4}))
    obs = torch.randn(2, 4, algorithm.plan.spec.obs_size)
    output = algorithm.get_module().forward_inference({"obs": obs})
    assert output["state_out"]["last_action"].argmax(-1).equal(output["actions"])


def test_weights_go_from_one_algorithm_to_another(build):
    giver, taker = build(small()), build(small(seed=1))
    untrained, before = giver.get_weights(), weights(giver)
    finish(giver)
    taker.set_weights(giver.get_weights())
    assert same(weights(giver), weights(taker)) and not same(before, weights(taker))
    giver.set_weights(untrained)
    assert same(before, weights(giver))
    assert isinstance(untrained["team"]["policy.network.head.bias"], np.ndarray)


def test_a_checkpoint_holds_replay_and_opponents_and_loads_unpickled(build, tmp_path, monkeypatch):
    made = small(env=Skirmish, kwargs={"teams": ("red", "blue")}, steps=600)
    made.teams({"red": {}, "blue": {"same_as": "red", "snapshots": {"probability": 0.5}}})
    saver = build(made)
    while saver.train()["env_steps"] < 200:
        pass
    monkeypatch.chdir(tmp_path)
    saver.save_to_path("relative")
    restored = type(saver).from_checkpoint(str(tmp_path / "relative"))

    def held(learner):
        replays = [each.replay for each in learner.league.replay_buffers().values()]
        return learner.league.save(), [pack(it.numbered(range(it.added))) for it in replays]

    assert restored.on_learner(held) == saver.on_learner(held)
    assert saver.on_learner(lambda it: len(it.league._pools["blue"].snapshots)) > 2
    restored.stop()
    for name in ("load", "loads"):
        monkeypatch.delattr(pickle, name)
    assert load_policy("relative").act({"red_0": [0, 0, 0, 0]}).keys() == {"red_0"}


def test_what_held_only_for_the_old_settings_is_left_behind(build, tmp_path):
    finish(saver := build(small("iql", "batched/simple_spread", replay_steps=200)))
    path = saver.save_to_path(tmp_path / "it")
    for made, rows in (
        (small("iql", "mpe2.simple_spread_v4", replay_steps=200, optimizer="rmsprop"), 8),
        (small("iql", "batched/simple_spread", replay_steps=400), 16),
    ):
        with pytest.warns(UserWarning, match="Replay starts afresh"):
            (taker := build(made)).restore_from_path(path)
        assert same(weights(saver), weights(taker))
        assert taker.train()["loss/team/updates"] > 12
        assert taker.on_learner(lambda it: it.updaters["team"].buffer.replay.capacity) == rows


def test_a_module_may_change_actions_and_hold_frozen_weights(build):
    class Shielded(TeamModule):
        def setup(self):
            super().setup()
            self.frozen = torch.nn.Linear(1, 1).requires_grad_(False)

        def _forward(self, batch, **kwargs):
            output = super()._forward(batch, **kwargs)
            return output | {"actions": torch.ones_like(output["actions"])}

    algorithm = build(small(last_action=True).rl_module(rl_module_spec=RLModuleSpec(Shielded)))
    assert finish(algorithm)["loss/team/updates"]
    rows = algorithm.env_runner.sample().batches["team"]
    assert rows.action.eq(1).all() and rows.last_action[:, 1:, :, 1].eq(1).all()


def test_a_learners_own_optimiser_is_refused(build):
    class Own(JointLearner):
        def configure_optimizers(self):
            super().configure_optimizers()
            weights = [torch.zeros(1, requires_grad=True)]
            self.register_optimizer(optimizer=torch.optim.SGD(weights), params=weights)

    with pytest.raises(InputError, match="would never step"):
        build(small().update_from_dict({"learner_class": Own}))


def test_a_damaged_checkpoint_is_named(build, tmp_path):
    algorithm = build(small())
    algorithm.save_to_path(tmp_path / "it")
    (tmp_path / "it/training/learner-0.safetensors").write_text("")
    with pytest.raises(InputError, match=r"learner-0\.safetensors fails its checksum"):
        algorithm.restore_from_path(tmp_path / "it")


@pytest.mark.slow
def test_building_is_quiet(tmp_path):
    script = "import marl_rllib as m; c = m.QMIXConfig().environment('batched/matrix'); "
    script += "c.build_algo(); c.env_runners(num_env_runners=1).build_algo()"
    said = succeeds(python=["-c", f"import os; os.dup2(1, 2); {script}"], cwd=tmp_path)
    # Ray's core says this of any RLlib runner that may be restarted, and has no switch for it.
    assert [line for line in said.splitlines() if "arguments in the object store" not in line] == []


class Stack(MARLCallback):
    files = set()

    def on_algorithm_init(self, *, algorithm, **kwargs):
        def note(*_):
            self.files.update(Path(frame.filename) for frame in inspect.stack(0))

        algorithm.on_learner(lambda it: it.module["team"].method.mixer.register_forward_hook(note))


def test_the_diagram_names_every_file_on_the_way_to_a_gradient(
    marl_on_shared_ray, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # from the root, the callback would be imported anew as a file
    arguments = ["--env", "batched/matrix", "--steps", 256, "--set", f"callbacks={__name__}:Stack"]
    done = marl_on_shared_ray(
        "train", "--algo", "qmix", *arguments, "--debug", "--out", tmp_path / "run"
    )
    assert done[0] == 0, done
    package = Path(marl_rllib.__file__).parent
    ours = {str(f.relative_to(package)) for f in Stack.files if f.is_relative_to(package)}
    page = (ROOT / "docs/architecture.md").read_text()
    diagram = page.partition("```text")[2].partition("```")[0]
    assert "rllib/module.py" in ours and all(name in diagram for name in ours), ours
    assert diagram.count(".py") <= 14


def test_a_file_names_held_out_conditions_and_schedules(marl_on_shared_ray, tmp_path):
    marl, run = marl_on_shared_ray, tmp_path / "run"
    (tmp_path / "it.yaml").write_text(
        "env: {id: batched/simple_spread, kwargs: {N: 2, max_cycles: 3}}\n"
        "algorithm: {name: mappo, lr: [[0, 1e-3], [1k, 2e-3]], entropy_bonus: {start: 0.1}}\n"
        "evaluation: {steps: 70, env: {kwargs: {max_cycles: 7}}}\n"
        "resources: {envs: 10}\nrollout: {steps: 3}\nsteps: 300"
    )
    assert marl("train", tmp_path / "it.yaml", "--debug", "--out", run)[0] == 0
    assert marl("resume", run, "--steps", 600, "--debug")[0] == 0
    last = Run(run).trial().latest()
    assert (last["episode_steps"], last["evaluation/episode_steps"]) == (3, 7)
    assert last["loss/team/actor/lr"] == pytest.approx(1.6e-3)
    for changes, steps in (([], 7), (["--set", "env.kwargs.max_cycles=5"], 5)):
        scores = marl("evaluate", run, "--episodes", 2, "--json", *changes)[1]
        assert json.loads(scores)["episode_steps"] == steps
