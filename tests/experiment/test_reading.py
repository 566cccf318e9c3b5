import pytest

from marl_rllib.errors import InputError
from marl_rllib.experiment.reading import parse_change, read_experiment
from marl_rllib.experiment.resolving import resolve
from tests.support.paths import EXPERIMENTS

CLEAN = (
    "env: batched/two_step\nalgorithm:\n  name: qmix\n  lr: 0.0003\n  memory: gru\nsteps: 2000000\n"
)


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
    assert typed.model_dump(exclude={"algorithm"}) == clean.model_dump(exclude={"algorithm"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("- qmix", "should hold `key: value` lines"),
        (CLEAN + "steps: 5\n", "line 7: the key 'steps' is repeated"),
        (CLEAN.replace("  lr", "\tlr"), "line 4: indent with spaces"),
        (CLEAN + "name: !!python/name:os.getcwd\n", "line 7: could not determine a constructor"),
        (CLEAN + "format: 2\n", "reads formats up to 1"),
        (CLEAN + "seed: [1, 1]\n", "lists a seed twice"),
        (CLEAN + "#" * 300_000, "larger than 256 KiB"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(9)),
            "100,000",
        ),
        ("a: &a [*a]", "32 levels"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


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


@pytest.mark.parametrize("file", sorted(EXPERIMENTS.glob("*.yaml")), ids=lambda file: file.stem)
def test_a_shipped_experiment_resolves_and_its_resolved_form_reads_back(file, tmp_path):
    resolved, _ = resolve(read_experiment(file))
    again, _ = resolve(read(tmp_path, resolved.to_yaml())[0])
    assert again == resolved


def test_commas_in_a_list_never_group_thousands(tmp_path):
    experiment, settings = read(tmp_path, CLEAN, "seed=100,200", "algorithm.hidden=16,128")
    assert (experiment.seed, settings.hidden) == ((100, 200), (16, 128))


def test_set_gives_a_team_another_player_and_keeps_its_agents(tmp_path):
    teams = "teams: {prey: {agents: agent_0, algorithm: {name: iql, lr: 0.5}}}"
    prey = read(tmp_path, CLEAN + teams, "teams.prey=random")[0].teams["prey"]
    assert (prey.agents, prey.random, prey.algorithm) == (("agent_0",), True, None)
