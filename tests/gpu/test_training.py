"""Every algorithm and suite on a GPU, with and without CUDA graphs, and across a resume."""

import pytest
import torch

from marl_rllib.algorithms.registry import method_class
from marl_rllib.devices import device_name
from marl_rllib.rllib.checkpoint import capture, restore
from tests.support.crowds import FREE
from tests.support.envs import Cue, Skirmish
from tests.support.making import VARIANTS, config, finish, same, weights
from tests.support.roads import Road

pytestmark = pytest.mark.filterwarnings("error:.*(is no single CUDA graph|runs uncompiled)")
SPREAD, TAG, slow = "batched/simple_spread", "batched/simple_tag", pytest.mark.slow
LBF, SMAX = "batched/lbf-2s-5x5-2p-1f", "smax/3m"
QUICK = [("mappo", False)]
EVERY = [pytest.param(*each, marks=[] if each in QUICK else slow) for each in VARIANTS]
REMEMBERING = {"memory": "gru", "window": 2, "last_action": True, "share_weights": False}


def small(algorithm, env=SPREAD, kwargs=None, row=3, gpus=1, **settings):
    """Eight collections, with an update or two after each."""
    kwargs = {"max_cycles": 3, "N": 2} if kwargs is None else kwargs
    made = config(algorithm, env, kwargs, steps=32 * row, hidden=[8], batch_steps=4 * row)
    clock = {"steps_per_update": 2 * row, "warmup_steps": 0}
    if "epochs" in method_class(algorithm).Settings.model_fields:
        clock = {"epochs": 1, "minibatches": 2}
    made.training(**clock | settings).learners(num_gpus_per_learner=gpus).evaluation(episodes=0)
    made.resources(cuda_graphs=False)
    return made.env_runners(envs=4, rollout_fragment_length=row, burn_in=1)


def until(trainer, steps):
    while trainer.env_steps < steps:
        trainer.train()
    return trainer


def assert_alike(first, second, exactly):
    """A real GPU adds up some gradients in any order."""
    tolerance = 1e-5 if exactly else 2e-2
    torch.testing.assert_close(weights(first), weights(second), rtol=tolerance, atol=tolerance)


def graphs_of(trainer):
    """The numbers of graphs of a collection, and of each team's update."""
    updaters = trainer.on_learner(lambda learner: learner.updaters.values())
    holders = [trainer.env_runner.source, *updaters]
    return [len(each._graph.graphs) if getattr(each, "_graph", None) else 0 for each in holders]


@pytest.mark.parametrize(("algorithm", "continuous"), EVERY)
def test_graphs_give_what_plain_training_gives(gpu, build, algorithm, continuous):
    made = small(algorithm, kwargs={"max_cycles": 3, "N": 2, "continuous_actions": continuous})
    plain, graphed = build(made), build(made.copy().resources(cuda_graphs=True))
    untrained, results = weights(plain), [finish(plain), finish(graphed)]
    assert not same(untrained, weights(plain)) and all(it.is_cuda for it in untrained.values())
    assert_alike(graphed, plain, gpu)
    collection, update = graphs_of(graphed)
    assert collection == 1 and bool(update) == (algorithm != "happo")
    for name in ("loss/team/updates", "episodes", "env_steps"):
        assert results[0][name] == results[1][name]


@slow
@pytest.mark.parametrize(
    ("algorithm", "env", "kwargs", "settings"),
    [
        ("qmix", SPREAD, {"max_cycles": 4}, REMEMBERING),  # rows run through the ends of episodes
        ("mappo", SPREAD, {"max_cycles": 4}, {"memory": "lstm", "critic_memory": "gru"}),
        (
            "vdn",
            SPREAD,
            None,
            {"optimizer": "rmsprop", "target_update": "hard", "target_period": 5},
        ),
        ("coma", SPREAD, None, {"critic_by_step": True}),
        ("mappo", SPREAD, None, FREE | {"communication": "attention", "critic": "attention"}),
        ("matd3", TAG, {"max_cycles": 3}, {}),
        ("mfq", "batched/ising", {"size": 3, "max_cycles": 3}, {"neighborhood": "graph"}),
        ("mfac", "batched/gaussian_squeeze", {"N": 20}, {"batch_agents": 4}),
        ("ippo", "batched/rware-tiny-2ag", {"max_steps": 4}, {}),
        ("mappo", SMAX, {"max_steps": 4}, {"memory": "gru"}),  # in pieces, around JAX's steps
        ("qmix", SMAX, {"max_steps": 4}, REMEMBERING),
        ("mappo", "jaxmarl/MPE_simple_spread_v3", {"action_type": "Continuous"}, {}),
        ("ippo", LBF, {"max_episode_steps": 4}, {}),  # which may end early, and so goes by steps
        ("ippo", Cue, {}, {}),  # a user's own, of which only the policy is captured
    ],
)
def test_graphs_hold_with_other_settings(gpu, build, algorithm, env, kwargs, settings):
    if str(env).startswith(("smax/", "jaxmarl/")):
        pytest.importorskip("jaxmarl")
    made = small(algorithm, env, kwargs, **settings).training(steps=200)
    plain, graphed = build(made), build(made.copy().resources(cuda_graphs=True))
    finish(plain), finish(graphed)
    assert_alike(graphed, plain, gpu)
    assert all(graphs_of(graphed)[env in (Cue, LBF) :])


@pytest.mark.parametrize(("algorithm", "continuous"), EVERY)
def test_a_python_environment_trains_and_resumes_there_and_on_a_cpu(
    gpu, build, algorithm, continuous
):
    def trainer(gpus):
        made = small(algorithm, Skirmish, {"continuous": continuous}, gpus=gpus, **REMEMBERING)
        return build(made.training(steps=36).evaluation(every=36, episodes=2))

    first = until(trainer(1), 24)
    for gpus in (1, 0):
        restore(second := trainer(gpus), capture(first, replay=True))
        held = {key: each.to("cuda") for key, each in weights(second).items()}
        assert same(held, weights(first)) and "evaluation/return/mean" in finish(second)


def test_graphs_are_the_default_unless_a_users_code_takes_part(gpu, build):
    made = small("mappo").resources(cuda_graphs=None)
    own = made.copy().callbacks(on_train_result=lambda **_: None)
    assert [graphs_of(until(build(each), 72)) for each in (made, own)] == [[1, 1], [0, 0]]


@pytest.mark.parametrize("algorithm", ["qmix", pytest.param("mappo", marks=slow)])
def test_a_resume_with_graphs_goes_on_as_if_unbroken(gpu, build, algorithm):
    """The same trainer is set back, so that the graphs that it holds are stale."""
    trainer = build(small(algorithm).resources(cuda_graphs=True))
    saved = capture(until(trainer, 60), replay=True)
    finish(trainer)
    unbroken = weights(trainer)
    restore(trainer, saved)
    finish(trainer)
    tolerance = 1e-6 if gpu else 2e-2
    torch.testing.assert_close(weights(trainer), unbroken, rtol=tolerance, atol=tolerance)


@slow
@pytest.mark.parametrize(
    ("env", "package"),
    [
        ("mpe2.simple_spread_v4", "mpe2"),
        ("smax/3m", "jaxmarl"),
        ("vmas/navigation", "vmas"),
        ("mamujoco/HalfCheetah-2x3", "gymnasium_robotics"),
        ("gym:lbforaging:Foraging-8x8-2p-2f-coop-v3", "lbforaging"),
        ("pettingzoo.classic.tictactoe_v3", "pettingzoo"),
        ("batched/simple_speaker_listener", "torch"),
        ("batched/simple_adversary", "torch"),
        ("batched/two_step", "torch"),
    ],
)
def test_each_suite_trains_evaluates_and_resumes(gpu, build, env, package):
    pytest.importorskip(package)
    made = small("mappo", env, {}).training(steps=36)
    trainer = build(made.evaluation(every=36, episodes=2, max_episode_steps=5))
    restore(trainer, capture(until(trainer, 12), replay=True))
    assert "evaluation/return/mean" in finish(trainer)
    assert trainer.on_learner(lambda it: device_name(it.device)).startswith("cuda:0 (")


@pytest.mark.parametrize("algorithm", ["mappo", pytest.param("qmix", marks=slow)])
def test_waits_and_launches_do_not_grow_with_steps_or_updates(pretend, build, algorithm):
    def counts(row, updates):
        clock = {"epochs": updates} if algorithm == "mappo" else {"steps_per_update": row / updates}
        made = small(algorithm, kwargs={"max_cycles": row}, row=row, **clock)
        trainer = until(build(made.resources(cuda_graphs=True)), 20 * row)
        pretend.waits.clear()
        pretend.launches = 0
        trainer.train()
        return pretend.waits.total(), pretend.launches

    (few, launches), (many, more) = counts(2, 1), counts(8, 2)
    assert few == many < 20
    assert (launches, more) == ((2, 2) if algorithm == "mappo" else (1 + 4, 1 + 8))


def test_an_evaluation_seldom_waits_and_gives_each_copy_its_share(pretend, build):
    made = small("mappo", kwargs={"max_cycles": 40}).evaluation(episodes=3)
    trainer = build(made)
    trainer.evaluate()
    pretend.waits.clear()
    assert trainer.evaluate()["env_runners"]["num_episodes"] == 3
    assert pretend.waits.total() < 40, pretend.waits
    trainer = build(small("mappo").evaluation(episodes=3))  # several end between two looks
    assert trainer.evaluate()["env_runners"]["num_episodes"] == 3


@slow
def test_traced_functions_are_captured_too(gpu, build, request):
    if gpu:
        request.getfixturevalue("traced_only")
    made = small("mappo")
    plain, fast = build(made), build(made.copy().resources(compile=True, cuda_graphs=True))
    finish(plain), finish(fast)
    assert_alike(fast, plain, gpu)
    assert all(graphs_of(fast))


@pytest.mark.cuda
@pytest.mark.parametrize("env", [SPREAD, "mpe2.simple_spread_v4"])
def test_all_speedups_together_train(build, env):
    trainer = build(small("mappo", env, {}).resources(compile=True, cuda_graphs=True, bf16=True))
    before = weights(trainer)
    finish(trainer)
    after = weights(trainer)
    assert not same(before, after) and all(each.isfinite().all() for each in after.values())


@pytest.mark.cuda
@pytest.mark.parametrize(("algorithm", "continuous"), VARIANTS)
def test_learns_a_toy_task(build, algorithm, continuous):
    toy = config(algorithm, Cue, {"continuous": continuous}, steps="100k")
    trained = build(toy.learners(num_gpus_per_learner=1).resources(cuda_graphs=True))
    assert finish(trained)["evaluation/return/mean"] > 4.4


@slow
@pytest.mark.parametrize("algorithm", ["mappo", "masac"])
def test_graphs_keep_up_with_a_multiplier_a_magnet_and_shaping(gpu, build, algorithm):
    own = {"magnet": 1} if algorithm == "mappo" else {}
    made = small(algorithm, Road, {}, **own).constraints({"cost": 1})
    made.environment(shaping={"fuel": [[0, 1], [90, 0]]})
    plain, graphed = build(made), build(made.copy().resources(cuda_graphs=True))
    finish(plain), finish(graphed)
    assert_alike(graphed, plain, gpu)
    assert graphs_of(graphed)[1]
