from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
SHARED_SUITES = ("test_every_algorithm.py", "test_attending.py")
FAMILIES = [("qmix", False), ("mappo", False), ("maddpg", True)]
FAMILIES += [("mfq", False), ("coma", False), ("mappo", True), ("matd3", False)]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` takes one of each family through the shared suites, and `make test-all` all."""
    for item in items:
        case = item.callspec.params if hasattr(item, "callspec") else {}
        if item.path.name in SHARED_SUITES and "continuous" in case:
            learns = item.originalname == "test_learns_a_toy_task_with_its_defaults"
            if (case["algorithm"], case["continuous"]) not in FAMILIES[: 2 if learns else None]:
                item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """A report keeps its signing key there, and not in the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared_ray():
    from marl_rllib.rllib.local import LocalRay

    ray = LocalRay(cpus=6, quiet=True)
    yield ray
    ray.stop()


@pytest.fixture
def build(shared_ray, tmp_path, monkeypatch):
    """Builds an Algorithm from a config, and stops it after the test."""
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path / "logs"))
    built = []

    def build(config):
        built.append(config.build_algo())
        return built[-1]

    yield build
    for algorithm in built:
        algorithm.stop()


@pytest.fixture
def marl(monkeypatch, capsys):
    """Runs the command in this process, and gives its exit status, stdout and stderr."""
    from marl_rllib.cli.main import main

    monkeypatch.setattr("signal.signal", lambda *args: None)

    def marl(*args):
        monkeypatch.setattr("sys.argv", ["marl", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code, *capsys.readouterr())

    return marl


@pytest.fixture
def marl_on_shared_ray(marl, shared_ray, monkeypatch):
    """For `train` and `resume` with --debug. It saves starting a Ray each time."""
    lent = SimpleNamespace(stop=lambda: None, worker_output=str)
    monkeypatch.setattr("marl_rllib.launch.tuner.LocalRay", lambda **_: lent)
    return marl


@pytest.fixture
def traced_only(monkeypatch):
    """Graphs run as they were traced, which takes no compiler. Gives the list of them."""
    graphs = []
    monkeypatch.setattr(
        "marl_rllib.compiling.backends.inductor", lambda graph, _: graphs.append(graph) or graph
    )
    return graphs
