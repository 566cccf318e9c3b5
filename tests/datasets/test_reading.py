"""Tables as users write and save them."""

import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

from marl_rllib import EnvSpec, InputError
from marl_rllib.datasets import table
from tests.support.logs import cue_rows, opened, parquet, same_tapes, sheet
from tests.support.paths import SAMPLES

SPEC = EnvSpec(("bot_0", "bot_1"), [spaces.Box(-9, 9, (3,))] * 2, [spaces.Discrete(3)] * 2)


@pytest.fixture
def rows():
    return [row | {"reward": row["reward"] - 0.25} for row in cue_rows(12, skill=0.5)]


@pytest.fixture
def clean(tmp_path, rows):
    return opened(parquet(tmp_path / "clean.parquet", rows), SPEC).tape(0)


def test_rows_become_frames(clean, rows):
    assert clean.lengths.tolist() == [4] * 12
    for row in rows:
        cell = 5 * row["episode"] + row["step"], SPEC.index[row["agent"]]
        assert clean.obs[cell].tolist() == row["observation"] and clean.acting[cell]
        assert (clean.action[cell], clean.reward[cell]) == (row["action"], row["reward"])
    assert clean.terminated.tolist() == [False, False, False, True, False] * 12
    assert not (clean.truncated.any() or clean.alive[4::5].any() or clean.ends_blindly.any())


def test_any_order_in_any_files_gives_the_same(tmp_path, clean, rows):
    random.Random(0).shuffle(rows)
    (folder := tmp_path / "logs").mkdir()
    parquet(folder / "a.parquet", rows[:40], row_group_size=7)
    sheet(folder / "b.CSV", rows[40:])
    (folder / "~$b.csv").write_text("a spreadsheet's lock")
    assert same_tapes(opened(folder, SPEC).tape(0), clean)


def test_pieces_hold_whole_episodes(tmp_path, clean, rows, monkeypatch):
    monkeypatch.setattr(table, "PIECE_VALUES", 100)
    monkeypatch.setattr(table, "LARGEST_PIECE_VALUES", 200)
    monkeypatch.setattr("marl_rllib.datasets.fragments.FEWEST_ROWS", 1)
    random.Random(0).shuffle(rows)
    dataset = opened(parquet(tmp_path / "it.parquet", rows, row_group_size=10), SPEC)
    tapes = list(map(dataset.tape, range(len(dataset.pieces))))
    assert len(tapes) == 4 and np.array_equal(np.concatenate([it.obs for it in tapes]), clean.obs)


def as_excel(value, comma):
    if isinstance(value, list):
        return [as_excel(each, comma) for each in value]
    return str(value).upper() if isinstance(value, bool) else str(value).replace(".", comma)


@pytest.mark.parametrize("comma", ".,")
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_spreadsheets_table_gives_the_same(tmp_path, clean, rows, delimiter, comma):
    typed = [{f" {k.title()}": as_excel(v, comma) for k, v in row.items()} for row in rows]
    typed = [row | {"Notes": 'said "stop",\nthen left', "": ""} for row in typed] + [{}, {}]
    file = sheet(tmp_path / "it.csv", typed, "utf-8-sig", delimiter=delimiter)
    file.write_bytes(file.read_bytes() + b"\r\n")
    assert same_tapes(opened(file, SPEC).tape(0), clean)


def test_many_empty_rows_are_passed_over(tmp_path, clean, rows, monkeypatch):
    monkeypatch.setattr(table, "PIECE_VALUES", 100)
    dataset = opened(sheet(tmp_path / "it.csv", rows + [{}] * 500), SPEC)
    tapes = map(dataset.tape, range(len(dataset.pieces)))
    assert np.array_equal(np.concatenate([it.reward for it in tapes]), clean.reward)


@pytest.mark.parametrize(
    ("others", "message"), [(2, "may mark decimals or thousands"), (0.5, "commas and points")]
)
def test_a_comma_that_may_group_thousands_is_refused(tmp_path, rows, others, message):
    paid = [row | {"reward": others if row["step"] else "1,250"} for row in rows]
    with pytest.raises(InputError, match=message):
        opened(sheet(tmp_path / "it.csv", paid), SPEC)


def test_a_comma_that_may_part_a_vector_is_refused(tmp_path, rows):
    with pytest.raises(InputError, match="2,1 is ambiguous"):
        opened(sheet(tmp_path / "it.csv", [row | {"action": "2,1"} for row in rows]))


def test_rows_that_repeat_a_flag_are_padding(tmp_path, rows):
    rows[3]["terminated"] = True  # bot_1 leaves after its second step
    short = [row for row in rows if row not in (rows[5], rows[7])]
    pad = {"observation": [0.0] * 3, "action": 0, "reward": 0, "terminated": True}
    padded = short + [rows[index] | pad for index in (5, 7)]
    padded += [rows[index] | pad | {"step": step} for index in (0, 1) for step in (4, 5, 6)]
    first, second = (opened(sheet(tmp_path / "it.csv", it), SPEC).tape(0) for it in (short, padded))
    assert same_tapes(first, second) and first.acting[:4, 1].tolist() == [1, 1, 0, 0]
    rows[3]["reward"] = 5
    filled = short + [rows[3] | {"step": step} for step in (2, 3)]
    with pytest.raises(InputError, match="repeats a flag and a reward"):
        opened(sheet(tmp_path / "it.csv", filled), SPEC)


def test_columns_may_have_other_names_and_agents_be_numbered(tmp_path, clean, rows):
    for row in rows:
        row |= dict(zip("xyz", row.pop("observation"), strict=True))
        row |= {"Day": f"day {row.pop('episode')}", "agent": row["agent"][-1]}
    columns = {"episode": "day", "observation": ["x", "y", "z"]}
    assert same_tapes(
        opened(sheet(tmp_path / "it.csv", rows), SPEC, columns=columns).tape(0), clean
    )


def test_a_list_may_be_printed_into_one_cell(tmp_path, clean, rows):
    printed = [row | {"observation": str(row["observation"])} for row in rows]
    assert same_tapes(opened(sheet(tmp_path / "it.csv", printed), SPEC).tape(0), clean)


def test_the_spaces_are_inferred_without_an_environment(tmp_path, rows):
    spec = opened(sheet(tmp_path / "it.csv", rows)).spec
    assert spec.action_spaces == SPEC.action_spaces and spec.obs_size == 3 and not spec.turn_based
    steering = [row | {"action": [row["action"] / 4, -1.5 * row["step"]]} for row in rows]
    box = opened(parquet(tmp_path / "it.parquet", steering)).spec.action_spaces[0]
    assert (box.low.tolist(), box.high.tolist()) == ([0, -4.5], [0.5, 0])


def test_a_cut_episode_is_bootstrapped_only_from_its_own_final_observation(tmp_path, rows):
    cut = [row | {"terminated": False, "truncated": row["terminated"]} for row in rows[:16]]
    blank = dict.fromkeys(("action", "reward", "terminated", "truncated"))
    final = [row | blank | {"step": 4, "observation": [7.0] * 3} for row in cut[:2]]
    tape = opened(sheet(tmp_path / "it.csv", cut + final), SPEC).tape(0)
    assert tape.truncated.nonzero()[0].tolist() == [3] and (tape.obs[4] == 7).all()
    assert tape.terminated.nonzero()[0].tolist() == [8] and tape.ends_blindly.tolist() == [0, 1]


def test_agents_that_take_turns_wait_until_they_are_flagged(tmp_path, rows):
    turns = [row for row in rows[:8] if row["agent"] == f"bot_{row['step'] % 2}"]
    dataset = opened(parquet(tmp_path / "it.parquet", turns))
    tape = dataset.tape(0)
    assert dataset.spec.turn_based and tape.terminated[3]
    assert tape.waiting.tolist() == [[0, 1], [1, 0], [0, 1], [1, 0], [0, 0]]


def changed(index, **values):
    return lambda rows: rows[index].update(values)


def without(*indices):
    return lambda rows: [rows.pop(index) for index in sorted(indices, reverse=True)]


def masked(rows):
    for row in rows:
        row["action_mask"] = [1, 1, 1]
    rows[10]["action_mask"][rows[10]["action"]] = 0


def masked_but_once(rows):
    for row in rows[:10] + rows[11:]:
        row["action_mask"] = [1, 1, 1]


@pytest.mark.parametrize("write", [sheet, parquet])
@pytest.mark.parametrize(
    ("spoil", "index", "message"),
    [
        (without(10, 11), 10, "gap before it: step 1 is missing"),
        (without(10), 8, "gap after it"),
        (changed(15, step=10**12), 15, "gap before it"),
        (lambda rows: rows.append(rows[3]), 96, "it repeats"),
        (changed(10, action=3), 10, "illegal, since it is not in Discrete(3)"),
        (masked, 10, "its action_mask forbids it"),
        (masked_but_once, 10, "its action_mask is missing"),
        (changed(8, terminated=True), 10, "its previous row has one"),
        (changed(10, action=None), 10, "its action is missing"),
        (changed(10, reward=None), 10, "its reward is missing"),
        (changed(10, terminated=None), 10, "its terminated is missing"),
        (changed(10, step=None), 10, "its step is missing"),
        (changed(10, episode=None), 10, "its episode is missing"),
        (changed(10, agent=None), 10, "its agent is missing"),
        (changed(10, agent="bot_7"), 10, "unknown agent 'bot_7'"),
        (changed(10, observation=[1.0, None, 0.0]), 10, "has a missing value, at index 1"),
        (changed(10, observation=[1.0, 0.0, 0.0, 4.0]), 10, "has 4 values, and should have 3"),
        (changed(10, reward=float("inf")), 10, "its reward is not a finite number"),
    ],
)
def test_a_fault_is_refused_with_its_row(tmp_path, rows, write, spoil, index, message):
    spoil(rows)
    file = write(tmp_path / ("it.csv" if write is sheet else "it.parquet"), rows)
    with pytest.raises(InputError) as refusal:
        opened(file, SPEC)
    assert f"{file}, row {index + 2 * (write is sheet)}" in str(refusal.value).partition(": ")[0]
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cannot be read as CSV"),
        (b"episode,step,agent,obs,action\n", "no column 'observation'"),
        ("episode,step,agent\n".encode("utf-16"), "cannot be read as CSV in UTF-8"),
        (b"episode,step,agent,observation,action,reward,terminated,truncated\n", "has no rows"),
    ],
)
def test_a_file_that_is_no_dataset_is_refused(tmp_path, content, message):
    (file := tmp_path / "it.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        opened(file)


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return self.file.touch, ()


def test_nothing_is_unpickled(tmp_path, rows):
    import ray.data  # noqa: F401 - it registers a type whose values are pickles

    trap = pickle.dumps(Trap(tmp_path / "sprung"))
    plain = pa.Table.from_pylist([row | {"observation": trap} for row in rows])
    named = {"ARROW:extension:name": "ray.data.arrow_pickled_object"}
    field = pa.field("observation", pa.large_binary(), metadata=named)
    pq.write_table(plain.cast(plain.schema.set(3, field)), tmp_path / "it.parquet")
    with pytest.raises(InputError, match="nothing is unpickled"):
        opened(tmp_path / "it.parquet")
    assert not (tmp_path / "sprung").exists()


def test_format_1_still_opens():
    dataset = opened(SAMPLES / "dataset-format-1")
    assert (dataset.episodes, dataset.steps, dataset.spec.size) == (2, 50, 3)
    assert dataset.tape(0).returns.mean() == pytest.approx(-18.694, abs=1e-3)


@pytest.mark.slow
def test_a_vault_gives_the_same(tmp_path, clean):
    """It is written by flashbax, with OG-MARL's keys."""
    import flashbax
    import jax
    from flashbax.vault import Vault

    steps = clean.acting.any(1)
    ended = np.repeat(clean.terminated[:, None], 2, 1).astype(np.float32)
    experience = {"observations": clean.obs, "actions": clean.action, "rewards": clean.reward}
    experience |= {"terminals": ended, "truncations": 0 * ended}
    experience["infos"] = {"legals": clean.legal, "state": clean.obs.reshape(len(steps), -1)}
    experience = jax.tree.map(lambda each: jax.numpy.asarray(each[steps][None]), experience)
    buffer = flashbax.make_trajectory_buffer(1, 1, 2, 1, 2, max_length_time_axis=100)
    state = buffer.add(buffer.init(jax.tree.map(lambda each: each[0, 0], experience)), experience)
    Vault("cues.vlt", state.experience, rel_dir=str(tmp_path), vault_uid="Good").write(state)

    tape = opened(tmp_path / "cues.vlt", SPEC.with_joined_state()).tape(0)
    assert np.array_equal(tape.state, clean.obs.reshape(len(steps), -1))
    assert same_tapes(type(tape)(**vars(tape) | {"state": clean.state}), clean)
