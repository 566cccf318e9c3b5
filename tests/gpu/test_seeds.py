"""Environments that draw on the GPU follow the seed."""

import pytest
import torch

from marl_rllib.compiling.captured import Captured
from marl_rllib.envs.loading.make import make_env
from marl_rllib.seeds import seed_globals, seeded_globals
from tests.support.quirks import settings


def draw():
    return torch.rand(4, device="cuda").tolist()


def test_the_gpus_global_generator_is_seeded_and_put_back(gpu):
    draw()
    seed_globals(1, "process")
    unbroken = draw(), draw()
    seed_globals(1, "process")
    first, aside = draw(), []
    for seed in (2, 2, 3):
        with seeded_globals(seed, "evaluation"):
            aside.append(draw())
    assert (first, draw()) == unbroken and aside[0] == aside[1] != aside[2]


@pytest.mark.parametrize("name", ["vmas/simple", "tests.support.own_vmas:Climb"])
def test_vmas_follows_its_seed_whatever_else_draws_and_resumes_its_stream(gpu, name):
    pytest.importorskip("vmas")
    envs = [make_env(settings(name), 3, "cuda") for _ in range(3)]
    for env, seed in zip(envs, (1, 1, 2), strict=True):
        env.seed(seed)
    starts = [[env.reset().obs.tolist() for env in envs] for _ in range(2)]
    assert all(first == second != other for first, second, other in starts)
    assert starts[0][0] != starts[1][0]
    envs[2].simulator.restore_stream(envs[0].simulator.saved_stream())
    assert envs[2].reset().obs.tolist() == envs[0].reset().obs.tolist()


@pytest.mark.parametrize("version", ["2.10.0", "2.13.1+cu130", "2.14.0a0+git1", "2.16.0"])
def test_a_graph_draws_afresh_in_each_version_of_torch(pretend, monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    generator, plain = (torch.Generator("cuda").manual_seed(0) for _ in range(2))

    def noisy(given, generator=generator):
        return given + torch.rand(2, device="cuda", generator=generator)

    captured, zeros = Captured("Noise", noisy, [generator]), torch.zeros(2, device="cuda")
    assert all(captured(zeros).equal(noisy(zeros, plain)) for _ in range(5))
    assert pretend.launches == 3
