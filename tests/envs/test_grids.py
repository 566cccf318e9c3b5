"""The twins of level-based foraging and RWARE, against the real packages."""

import itertools
from collections import Counter

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_rllib import InputError
from marl_rllib.envs.batched.warehouse import REQUESTED, SHELF
from tests.support.suites import made

seeds = st.integers(0, 2**31)
REAL = {"lbf": "lbforaging:Foraging-{}-v3", "rware": "rware:rware-{}-v2"}


def pair(suite, name, seed, **kwargs):
    real = gymnasium.make(REAL[suite].format(name), disable_env_checker=True, **kwargs).unwrapped
    seen, _ = real.reset(seed=seed)
    twin = made(f"batched/{suite}-{name}", 1, kwargs=kwargs)
    twin.reset()
    return real, twin, seen


def put(twin, **values):
    vars(twin).update({name: torch.tensor(np.array([each])) for name, each in values.items()})


def copy_board(real, twin):
    cells, missing = np.flatnonzero(real.field), twin.foods - np.count_nonzero(real.field)
    put(
        twin,
        cell=[each.position[0] * twin.size + each.position[1] for each in real.players],
        level=[each.level for each in real.players],
        food_cell=[*cells, *[10**6] * missing],
        food_level=[*real.field.flat[cells].astype(int), *[0] * missing],
        spawned=[real.field.sum()],
    )


def view(twin):
    return twin.view(twin.cell, twin.level, twin.food_cell, twin.food_level)


def copy_floor(real, twin):
    shelves = np.zeros(twin.shelf.shape[1], int)
    for each in real.shelfs:
        shelves[each.y * twin.width + each.x] = REQUESTED if each in real.request_queue else SHELF
    put(
        twin,
        cell=[each.y * twin.width + each.x for each in real.agents],
        heading=[each.dir.value for each in real.agents],
        loaded=[each.carrying_shelf is not None for each in real.agents],
        shelf=shelves,
    )


@pytest.mark.parametrize(("suite", "name"), [("lbf", "2s-8x8-3p-2f-coop"), ("rware", "small-4ag")])
def test_agents_and_spaces_are_the_real_ones(suite, name):
    twin, real = made(f"batched/{suite}-{name}", 1), made(f"gym:{REAL[suite].format(name)}", 1)
    for part in ("agents", "observation_spaces", "action_spaces", "state_size"):
        assert getattr(twin.spec, part) == getattr(real.spec, part)


@pytest.mark.parametrize("name", ["5x5-5p-2f", "2s-8x8-6p-4f", "5x5-2p-1f-coop", "2s-5x5-2p-4f"])
def test_foraging_is_the_real_one_step_for_step(name):
    endings = Counter()

    @given(seeds)
    def check(seed):
        real, twin, seen = pair("lbf", name, seed)
        copy_board(real, twin)
        assert np.array_equal(view(twin)[0], seen)
        random, over = np.random.default_rng(seed), False
        while not over:
            action = random.choice(6, len(seen), p=[0.04, 0.14, 0.14, 0.14, 0.14, 0.4])
            seen, reward, over, cut, _ = real.step(action)
            step = twin.step(torch.tensor(action)[None])
            assert np.array_equal(step.observation.obs[0], seen)
            assert step.reward[0].tolist() == pytest.approx(reward)
            assert (step.terminated.item(), step.truncated.item()) == (over, cut)
            endings["paid"] += any(reward)
        endings[real.current_step < 50] += 1

    check()
    assert endings["paid"] and endings[False] and endings[True]


def test_boards_that_restart_apart_are_new_are_shown_and_follow_from_a_saved_state():
    twin, restored = (made("batched/lbf-3s-15x15-3p-3f", 8) for _ in range(2))
    twin.reset()
    boards = {*map(tuple, twin.cell.tolist())}
    for turn in range(7):
        mask, before = (torch.arange(8) + turn) % 8 < 3, twin.cell
        restored.set_state(twin.get_state())
        assert twin.reset(mask).obs.equal(view(twin))
        assert restored.reset(mask).obs.equal(view(twin))
        assert twin.cell[~mask].equal(before[~mask])
        boards |= {*map(tuple, twin.cell.tolist())}
    assert len(boards) == 8 + 7 * 3


@pytest.mark.slow
def test_boards_start_as_the_real_ones_do():
    real, _, _ = pair("lbf", "6x6-3p-4f", 0)
    boards = np.array([real.reset()[0][0] for _ in range(1_500)]).reshape(-1, 7, 3)
    twin = made("batched/lbf-6x6-3p-4f", 20_000)
    ours = twin.reset().obs[:, 0].view(-1, 7, 3).numpy()
    error = 4 * boards.std(0) / len(boards) ** 0.5  # of each mean: four standard errors
    assert (np.abs(ours.mean(0) - boards.mean(0)) <= error).all()
    assert ours.std(0) == pytest.approx(boards.std(0), abs=0.12)
    assert (twin.cell.unsqueeze(2) != twin.food_cell.unsqueeze(1)).all()
    assert (twin.cell.sort().values.diff() > 0).all()


@pytest.mark.parametrize(("coop", "paper"), itertools.product((False, True), repeat=2))
def test_food_levels_follow_the_rule(coop, paper):
    twin = made("batched/lbf-9x9-4p-2f" + "-coop" * coop, 2_000, kwargs={"paper_rules": paper})
    twin.reset()
    spare = twin.level.sort().values[:, :3].sum(1, keepdim=True) - twin.food_level
    assert (spare.min(), spare.max()) == ((0, 0) if coop else (paper, 5))
    assert (twin.cell % 9).max() == (twin.cell // 9).max() == 8 - paper


def tied(real, action):
    """Whether two queues of one length want the same cell."""
    wants = {}
    for agent, chosen in zip(real.agents, action, strict=True):
        agent.req_action = type(agent.req_action)(chosen)
        target = agent.req_location(real.grid_size)
        ahead = [each for each in real.agents if (each.x, each.y) == target]
        standing = real.grid[1, target[1], target[0]] and not any(a.carrying_shelf for a in ahead)
        wants[agent.x, agent.y] = (
            (agent.x, agent.y) if agent.carrying_shelf and standing else target
        )

    def queue(cell, depth=0):
        behind = [start for start, target in wants.items() if target == cell]
        return 99 if depth > 12 else 1 + max((queue(it, depth + 1) for it in behind), default=0)

    lengths = Counter((target, queue(start)) for start, target in wants.items())
    return max(lengths.values()) > 1


def test_the_warehouse_is_the_real_one_step_for_step():
    """It is small and crowded, so that queues form and shelves reach the goals."""
    met = Counter()

    @settings(max_examples=6)
    @given(seeds)
    def check(seed):
        kwargs = {"column_height": 1, "request_queue_size": 3, "max_steps": 150}
        real, twin, seen = pair("rware", "tiny-12ag", seed, **kwargs)
        real.step([0] * 12), twin.step(torch.zeros(1, 12, dtype=torch.long))
        random, over = np.random.default_rng(seed), False
        copy_floor(real, twin)
        while not over:
            action = random.choice(5, 12, p=[0.02, 0.62, 0.12, 0.12, 0.12])
            tie = tied(real, action)
            seen, reward, over, _, _ = real.step(action)
            step, shelves = twin.step(torch.tensor(action)[None]), twin.shelf
            assert step.terminated.item() == over and (shelves == REQUESTED).sum() == 3
            met.update(tie=tie, paid=any(reward), steps=1)
            if tie or any(reward):  # then the real one's choice, or its new request, is taken
                cells = twin.cell
                copy_floor(real, twin)
                assert tie or (cells.equal(twin.cell) and (shelves > 0).equal(twin.shelf > 0))
            assert tie or step.reward[0].tolist() == reward
            assert np.array_equal(twin.look()[0][0], seen)

    check()
    assert met["paid"] > 3 and met["tie"] < met["steps"] / 2


@pytest.mark.parametrize(
    ("cells", "headings", "after"),
    [
        ([0, 1, 11, 10], [3, 1, 2, 0], [1, 11, 10, 0]),  # a ring turns
        ([0, 1, 2, 3], [3, 2, 2, 2], [0, 1, 2, 3]),  # a swap holds up its queue
        ([0, 2, 3, 50], [3, 2, 2, 1], [0, 1, 2, 60]),  # the longer queue goes first
        ([2, 0, 9, 19], [2, 3, 0, 0], [1, 0, 9, 19]),  # a tie, and a queue at a wall
    ],
)
def test_who_moves(cells, headings, after):
    twin = made("batched/rware-tiny-4ag", 1)
    twin.reset()
    put(twin, cell=cells, heading=headings)
    twin.step(torch.ones(1, 4, dtype=torch.long))
    assert twin.cell[0].tolist() == after


@pytest.mark.parametrize("name", ["tiny-2ag", "small-4ag-easy", "medium-6ag-hard", "large-1ag"])
def test_floors_start_as_the_real_ones_do(name):
    real, twin, seen = pair("rware", name, 0)
    ours = twin.shelf.clone()
    copy_floor(real, twin)
    assert (ours > 0).equal(twin.shelf > 0) and ours.sum() == twin.shelf.sum()
    assert twin.goals == [y * twin.width + x for x, y in real.goals]
    assert np.array_equal(twin.look()[0][0], seen)


def test_any_shelf_but_the_one_delivered_is_requested_next_with_equal_chances():
    twin = made("batched/rware-tiny-1ag", 6_200)
    twin.reset()
    goal, first = twin.goals[0], int(twin.shelf[0].nonzero()[0])
    twin.shelf = twin.shelf.clamp(max=SHELF)
    twin.shelf[:, first], twin.shelf[:, goal - 10] = 0, REQUESTED
    twin.cell[:], twin.heading[:], twin.loaded[:] = goal - 10, 1, True
    assert twin.step(torch.ones_like(twin.cell)).reward.eq(1).all()
    counts = (twin.shelf == REQUESTED).sum(0)
    assert counts[goal] == 0 and (counts > 0).sum() == 31 and counts[counts > 0].min() > 150


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("lbf-8x9-2p-2f", {}, "square board"),
        ("lbf-80x80-2p-2f", {}, "from 5 to 32"),
        ("lbf-8x8-2p-2f", {"paper_rules": "perhaps"}, "paper_rules"),
        ("lbf-8x8-2p-2f", {"paper_rule": True}, "paper_rules"),
        ("rware-huge-2ag", {}, "tiny, small"),
        ("rware-tiny-19ag-easy", {}, "from 0 to 31"),
    ],
)
def test_what_cannot_be_built_is_refused(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        made(f"batched/{name}", 1, kwargs=kwargs)
