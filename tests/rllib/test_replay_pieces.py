"""Replay in checkpoints: written once, piece by piece, and read back exactly."""

from dataclasses import replace

import pytest
import torch

from marl_rllib.data.replay import Replay
from marl_rllib.rllib import replay_pieces
from marl_rllib.rllib.checkpoint import capture, restore
from marl_rllib.runs import checkpoints as checkpoints_module
from marl_rllib.runs import pieces as pieces_module
from marl_rllib.runs.checkpoints import Checkpoint, Checkpoints
from marl_rllib.runs.packing import pack
from marl_rllib.storage import locate
from tests.support.cluster import gcs_server
from tests.support.making import config, rig

ROWS_IN_A_PIECE, CAPACITY = 3, 22


@pytest.fixture
def made(build, monkeypatch):
    """Builds algorithms whose every iteration adds 4 rows, to a buffer that soon wraps."""

    def made(**learners):
        settings = {"steps": 800, "hidden": [8], "batch_steps": 8, "replay_steps": 2 * CAPACITY}
        given = config("vdn", "batched/two_step", **settings, warmup_steps=16).learners(**learners)
        return build(given.env_runners(envs=4, rollout_fragment_length=2).evaluation(episodes=0))

    (probe := made()).train()
    size = probe.on_learner(lambda it: replay_of(it).bytes // replay_of(it).size)
    monkeypatch.setattr(replay_pieces, "PIECE_BYTES", ROWS_IN_A_PIECE * size)
    monkeypatch.setattr(replay_pieces, "SMALLEST_BYTES", 0)
    return made


def replay_of(learner):
    return learner.updaters["team"].buffer.replay


def held(algorithm):
    def contents(learner):
        replay = learner.updaters["team"].buffer.replay
        rows = replay.numbered(range(replay.added - replay.size, replay.added))
        return replay.added, replay.steps, pack(rows)

    return algorithm.learners.each(contents)


def saved(algorithm, checkpoints, iterations=1, retain=2):
    for _ in range(iterations):
        algorithm.train()
    checkpoints.add(checkpoint := capture(algorithm, checkpoints.pieces), retain)
    return {piece.name: piece for piece in checkpoint.all_pieces()}


@pytest.fixture(params=["disk", "gcs"])
def checkpoints(request, tmp_path):
    if request.param == "disk":
        yield Checkpoints(tmp_path)
    else:
        with gcs_server() as uri:
            yield Checkpoints(locate(uri("trial")))


def test_each_row_is_written_once_and_deleted_once_no_checkpoint_has_it(made, checkpoints):
    algorithm, written, before = made(), {}, {}
    for turn in range(8):
        written |= (now := saved(algorithm, checkpoints))
        assert checkpoints.pieces.names() == {*before, *now}
        before = now
        if turn in (2, 6):  # a resume goes on with the same pieces
            expected = held(algorithm)
            restore(algorithm := made(), checkpoints.newest()[0])
            assert held(algorithm) == expected
    rows = [number for piece in written.values() for number in range(piece.start, piece.stop)]
    assert rows == list(range(8 * 4)) and min(it.stop for it in now.values()) > 32 - CAPACITY
    assert max(piece.stop - piece.start for piece in written.values()) == ROWS_IN_A_PIECE


def test_frequent_checkpoints_do_not_pile_up_small_pieces(made, tmp_path, monkeypatch):
    monkeypatch.setattr(replay_pieces, "PIECE_BYTES", 1 << 20)
    monkeypatch.setattr(replay_pieces, "SMALLEST_BYTES", 1 << 18)
    algorithm = made()
    assert [len(saved(algorithm, Checkpoints(tmp_path))) for _ in range(8)] == [1] * 8


@pytest.mark.parametrize("iterations", [0, 7], ids=["same-step", "all-rows-new"])
def test_a_kill_before_any_write_leaves_the_last_checkpoint_whole(
    made, tmp_path, monkeypatch, iterations
):
    algorithm, checkpoints, write = made(), Checkpoints(tmp_path), pieces_module.write_atomically
    saved(algorithm, checkpoints, 2, retain=1)
    first, looks = checkpoints.newest()[0], []

    def watched(*arguments):
        looks.append(checkpoints.newest()[0])
        write(*arguments)
        looks.append(checkpoints.newest()[0])

    for module in (pieces_module, checkpoints_module):
        monkeypatch.setattr(module, "write_atomically", watched)
    algorithm.on_learner(lambda it: setattr(it.updaters["team"], "updates", 99))
    saved(algorithm, checkpoints, iterations, retain=1)
    assert looks and all((it.files, it.replay) == (first.files, first.replay) for it in looks)
    last, faults = checkpoints.newest()
    assert last.files != first.files and not faults
    assert len(list(tmp_path.glob("checkpoints/step-*/learner-*"))) == 1


def test_a_damaged_piece_costs_one_checkpoint_or_only_its_own_rows(made, tmp_path):
    algorithm, checkpoints = made(), Checkpoints(tmp_path)
    older, newer = saved(algorithm, checkpoints, 2), saved(algorithm, checkpoints, 2)
    own, shared = (tmp_path / "checkpoints/replay" / it for it in ([*newer][-1], min(older)))
    own.write_bytes(own.read_bytes()[:-1])
    checkpoint, (fault,) = checkpoints.newest()
    assert checkpoint.facts["env_steps"] == 16 and own.name in fault
    shared.unlink()
    checkpoint, faults = checkpoints.newest()
    assert checkpoint.facts["env_steps"] == 32 and "without the replay that is lost" in faults[-1]
    restore(resumed := made(), checkpoint)
    lost = sum(newer[it.name].stop - newer[it.name].start for it in (own, shared))
    assert resumed.on_learner(replay_of).size == 16 - lost
    saved(resumed, checkpoints)
    assert checkpoints.newest()[1] == []


def test_a_manifest_names_no_file_outside_its_folder(made, tmp_path):
    name, *_ = saved(made(), Checkpoints(tmp_path))
    (manifest,) = tmp_path.rglob("checkpoint.json")
    manifest.write_text(manifest.read_text().replace(name, f"../{name}"))
    with pytest.raises(pieces_module.Damaged, match="unreadable"):
        Checkpoint.read(manifest.parent)


@pytest.mark.slow
def test_two_learners_get_their_own_rows_back_and_one_gets_all(made, tmp_path):
    two, checkpoints = made(num_learners=2), Checkpoints(tmp_path)
    before, now = saved(two, checkpoints, 7), saved(two, checkpoints)
    assert sum(now[it].stop - now[it].start for it in now.keys() - before.keys()) == 4
    expected = held(two)
    two.train()
    restore(two, checkpoints.newest()[0])
    assert held(two) == expected
    restore(one := made(), checkpoints.newest()[0])
    assert held(one)[0][:2] == (CAPACITY, 2 * CAPACITY)


def test_rows_that_grew_longer_and_wider_between_pieces_come_back_exactly():
    batch = rig("qmix").batch()
    short = replace(batch, obs=torch.ones_like(batch.obs)).resized(batch.steps - 1)
    narrow = replace(short, obs=short.obs.half())
    first, second = (
        Replay(narrow, 2 * batch.rows + 1, short.steps, torch.Generator()) for _ in range(2)
    )
    first.add(short)
    second.put_back(first.numbered(range(batch.rows)))
    batch.obs = torch.full_like(batch.obs, 0.1)
    batch.obs[0] = 5_000
    with pytest.warns(UserWarning, match="replay grows"):
        first.add(batch)
    for number in range(batch.rows, first.added):
        second.put_back(first.numbered(range(number, number + 1)))
    assert first.steps == second.steps == short.valid.sum() + batch.valid.sum()
    assert first.numbered(range(batch.rows, first.added)).obs.equal(batch.obs)
    assert pack(first.sample_steps(200)) == pack(second.sample_steps(200))
