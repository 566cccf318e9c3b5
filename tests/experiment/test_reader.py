import re

import pytest

from marl_rllib.envs.loading.lookup import find_factory
from marl_rllib.errors import InputError
from marl_rllib.experiment.reader import parse_change, read_experiment
from marl_rllib.experiment.resolution import resolve
from tests.support.paths import EXPERIMENTS, SHIPPED

CLEAN = (
    "env: batched/two_step\nalgorithm:\n  name: qmix\n  lr: 0.0003\n  memory: gru\nsteps: 2000000\n"
)


def slow_if_from_a_suite(file):
    return pytest.param(file, marks=[pytest.mark.slow] * (" extra" in file.read_text()))


def read(tmp_path, text, *changes):
    file = tmp_path / "my expérience.yaml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    experiment = read_experiment(file, map(parse_change, changes))
    return experiment, experiment.settings()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"\N{BYTE ORDER MARK}# réglages\n{CLEAN}".encode("utf-16-be"),
        CLEAN.replace("  ", "\xa0 "),
        CLEAN.upper(),
        "x-slow: &slow 0.0003\n\t\n\t# a note\ncallbacks:\n" + CLEAN.replace("0.0003", "*slow"),
        "---\n" + CLEAN.replace("  lr: 0.0003", "  <<: &slow {LR: &lr 0.0003, memory: lstm}"),
        CLEAN.replace("qmix", "QMIX").replace("gru", "GRU"),
        CLEAN.replace("0.0003", "3e-4"),
        CLEAN.replace("0.0003", "'3e-4'  # quoted"),
        *(CLEAN.replace("2000000", n) for n in ("2e6", "2M", "2_000_000", "2,000,000", "2000k")),
        CLEAN + "resources:\nevaluation: {}\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, text):
    (clean, clean_settings), (typed, typed_settings) = read(tmp_path, CLEAN), read(tmp_path, text)
    assert typed_settings == clean_settings
    assert typed.model_dump(exclude={"algorithm", "env"}) == clean.model_dump(
        exclude={"algorithm", "env"}
    )
    assert find_factory(typed.env) is find_factory(clean.env)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("- qmix", "should hold `key: value` lines"),
        (CLEAN + "steps: 5\n", "line 7: the key 'steps' is repeated"),
        (CLEAN.replace("  lr", "\tlr"), "line 4: indent with spaces"),
        (CLEAN + "name: !!python/name:os.getcwd\n", "line 7: could not determine a constructor"),
        (CLEAN + "format: 4\n", "reads formats up to 3"),
        (CLEAN + "seed: [1, 1]\n", "lists a seed twice"),
        (CLEAN + "#" * 300_000, "larger than 256 KiB"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(9)),
            "20,000",
        ),
        (
            "a0: &a0 {k: 1}\n"
            + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(15)),
            "20,000",
        ),
        ("a: " + "[" * 200_000, "32 levels"),
        ("a: [" + "1," * 100_000 + "]", "20,000"),
        (CLEAN + "STEPS: 5\n", "line 7: the key 'STEPS' is repeated"),
        (CLEAN.replace("lr: ", "lr:"), "line 4: put a space after the colon"),
        (CLEAN.replace("memory: ", "memory:"), "line 5: put a space after the colon"),
        (CLEAN.replace("name: ", "name:"), "line 3: put a space after the colon"),
        (CLEAN.replace("qmix", "'qmix"), "line 3: found unexpected end"),
        (CLEAN.replace("lr: ", "lr "), "line 4: could not find expected ':'"),
        (CLEAN + "seed: " + "9" * 9_000, "line 7: .* cannot be read"),
        (CLEAN + "extends: my expérience.yaml", "line 7: extends: .* leads back"),
        (CLEAN + "extends: nowhere.yaml", "line 7: extends: unknown file"),
        ("a: &a [*a]", "32 levels"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be", "utf-32"])
def test_another_encoding_is_refused_with_what_to_do(tmp_path, encoding):
    with pytest.raises(InputError, match=r"expérience\.yaml .* Save it as UTF-8"):
        read(tmp_path, f"{CLEAN}# réglages\n".encode(encoding))


def test_set_reaches_any_key_and_keeps_its_neighbours(tmp_path):
    changes = (
        "algorithm=vdn",
        "algorithm.epsilon.end=0.2",
        "env.kwargs.safe_payoff=1e1",
        "seed=[3, 4]",
    )
    experiment, settings = read(tmp_path, CLEAN, *changes)
    assert (experiment.algorithm_name, settings.lr) == ("vdn", 3e-4)
    assert (settings.epsilon.start, settings.epsilon.end) == (1, 0.2)
    assert (experiment.env.id, experiment.env.kwargs) == ("batched/two_step", {"safe_payoff": 10})
    assert experiment.seed == (3, 4)


def test_an_environment_file_is_found_beside_the_experiment_file(tmp_path):
    (tmp_path / "my env.py").touch()
    experiment, _ = read(tmp_path, "env: my env.py:make\nalgorithm: iql")
    assert experiment.env.id == f"{tmp_path / 'my env.py'}:make"


@pytest.mark.parametrize(
    "file",
    [slow_if_from_a_suite(file) for file in SHIPPED],
    ids=lambda file: file.stem,
)
def test_a_shipped_experiment_resolves_and_its_resolved_form_reads_back(file, tmp_path):
    if file.stem == "pistonball":
        pytest.importorskip("supersuit")
    resolved, _ = resolve(read_experiment(file))
    again, _ = resolve(read(tmp_path, resolved.to_yaml())[0])
    assert again == resolved


def test_a_missing_file_is_looked_for_one_folder_down():
    with pytest.raises(InputError, match=r"Did you mean '.*experiments/magent2/battle\.yaml'"):
        read_experiment(EXPERIMENTS / "battle.yaml")


def test_commas_in_a_list_never_group_thousands(tmp_path):
    experiment, settings = read(tmp_path, CLEAN, "seed=100,200", "algorithm.hidden=16,128")
    assert (experiment.seed, settings.hidden) == ((100, 200), (16, 128))


def test_set_gives_a_team_another_player_and_keeps_its_agents(tmp_path):
    teams = "teams: {prey: {agents: agent_0, algorithm: {name: iql, lr: 0.5}}}"
    prey = read(tmp_path, CLEAN + teams, "teams.prey=random")[0].teams["prey"]
    assert (prey.agents, prey.random, prey.algorithm) == (("agent_0",), True, None)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("steps", "stepz", 6, "unknown key 'stepz'. Did you mean 'steps'?"),
        ("steps", "gamma", 6, "unknown key 'gamma'. Did you mean 'algorithm.gamma'?"),
        ("2000000", "many", 6, "steps: should be a whole number"),
        ("lr", "lrr", 4, "algorithm: unknown key 'lrr'"),
        ("0.0003", "-1", 4, "algorithm.lr: should be greater than 0"),
        ("0.0003", "[1]", 4, "algorithm.lr: should be a number, or points"),
        ("gru", "gur", 5, "algorithm.memory: unknown value 'gur'"),
        ("qmix", "qmx", 3, "algorithm.name: unknown algorithm 'qmx'"),
        ("memory: gru", "epsilon:\n    end: 2", 6, "algorithm.epsilon.end: should be less than"),
        ("memory: gru", "hidden:\n  - 8\n  - 0", 7, "algorithm.hidden.1: should be greater"),
        ("two_step", "two_stop", 1, "env.id: unknown environment"),
        (
            " batched/two_step",
            "\n  id: batched/ising\n  kwargs:\n    sise: 4",
            4,
            "env.kwargs: unknown argument 'sise'",
        ),
        (
            " batched/two_step",
            "\n  id: batched/ising\n  kwargs:\n    size: 1",
            4,
            "env.kwargs.size: should be",
        ),
        ("steps: 2000000", "teams:\n  team: randon", 7, "teams.team: unknown algorithm 'randon'"),
        (
            "steps: 2000000",
            "teams:\n  team:\n    algorithm:\n      tau: 7",
            9,
            "teams.team.algorithm.tau: should",
        ),
        ("steps: 2000000", "resources:\n  envs: 0", 7, "resources.envs: should be greater"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_cause(tmp_path, old, new, line, cause):
    with pytest.raises(InputError, match=re.escape(f"my expérience.yaml, line {line}: {cause}")):
        resolve(read(tmp_path, CLEAN.replace(old, new))[0])


def test_a_flags_fault_is_not_laid_on_the_file(tmp_path):
    with pytest.raises(InputError, match=r"^algorithm\.lr: should be greater"):
        read(tmp_path, CLEAN, "Algorithm.LR=-1")


def test_what_only_looks_like_a_number_or_a_flag_stays_text(tmp_path):
    text = "name: 2026-12-25\nseed: 010\nteams: {No: , Red: random}\n"
    env = "env: {id: x, kwargs: {N: 1:30, on: true, map: {1: A}}}"
    experiment, _ = read(tmp_path, CLEAN.replace("env: batched/two_step", env) + text)
    assert (experiment.name, experiment.seed, [*experiment.teams]) == (
        "2026-12-25",
        (10,),
        ["No", "Red"],
    )
    assert experiment.env.kwargs == {"N": "1:30", "on": True, "map": {1: "A"}}
    assert read(tmp_path, experiment.to_yaml())[0].env == experiment.env


def test_a_file_extends_others(tmp_path):
    (bases := tmp_path / "shared files").mkdir()
    (bases / "env.py").touch()
    (bases / "root.yaml").write_text(CLEAN + "seed: [1, 2]")
    (bases / "task.yaml").write_text(
        "extends: root.yaml\nenv: {id: env.py:make, kwargs: {a: 1, b: 2}}"
    )
    (bases / "bad.yaml").write_text("\nalgorithm: {tau: 7}")
    text = "extends: shared files/task.yaml\nenv: {kwargs: {b: 3}}\nseed: [5]\nalgorithm: "
    experiment, settings = read(tmp_path, text + "{lr: 0.5}")
    assert (experiment.env.id, experiment.env.kwargs) == (f"{bases}/env.py:make", {"a": 1, "b": 3})
    assert (experiment.seed, experiment.steps, settings.lr, settings.memory) == (
        (5,),
        2e6,
        0.5,
        "gru",
    )
    assert read(tmp_path, text)[1].memory == "gru"
    assert read(tmp_path, text + "QMIX")[1].memory == "gru"
    assert read(tmp_path, text + "mappo")[1].memory == "none"
    with pytest.raises(InputError, match=r"bad\.yaml, line 2: algorithm\.tau"):
        read(tmp_path, "extends: [shared files/root.yaml, shared files/bad.yaml]")
