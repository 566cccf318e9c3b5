import json

import pytest
from matplotlib.text import Text

from marl_rllib import redaction
from marl_rllib.experiment.reader import read_stored
from marl_rllib.launch import sweeps
from marl_rllib.redaction import loading_arguments, scrubbed, without_folders, without_secrets
from marl_rllib.report.style import Picture
from tests.report.making import Dial, made_run, read_csv


class Connected(Dial):
    def __init__(self, *, copies, device, api_key="", dsn="", headers=(), map="", fail=False):
        if fail:
            raise ConnectionError(f"{dsn!r} refuses {api_key}")
        super().__init__(copies=copies, device=device)


@pytest.fixture(autouse=True)
def _no_secrets_met(monkeypatch):
    monkeypatch.setattr(redaction, "_met", {})


@pytest.mark.parametrize(
    "value",
    [
        "host=db password=7357 user=me",
        "Server=db;Pwd={a;7357}",
        "postgres://me:a/7357@db/x",
        "me:7357@tcp(db)/x",
        "https://host/map?sig=7357",
        "https://hooks.slack.com/services/7357",
        '{"token": "7357"}',
        "sim --api-key 7357",
        "ghp_7357aaaaaaaaaaaaaaaaaa",
        "-----BEGIN RSA PRIVATE KEY-----\n7357",
        ["Authorization: Bearer 7357"],
        ["Bearer 7357", "Basic dXNlcjp7357="],
        [["X-Api-Key", "7357"], ["--token", 7357]],
        [{"name": "Authorization", "value": "7357"}],
        {"Cookie": "a=7357", "db": {"password": 7357}, "apiKey": ["7357"]},
        {"https://me:7357@host": 1},
    ],
)
def test_a_secret_is_withheld_whatever_holds_it(value):
    for shown in (without_secrets({"env.kwargs.x": value}), loading_arguments({"x": value})):
        assert "7357" not in str(shown) and "<withheld>" in str(shown)


def test_a_header_without_a_space_is_withheld_and_an_encoders_numbers_are_kept():
    assert without_secrets(["X-Token:abcdef123"]) == ["X-Token:<withheld>"]
    assert loading_arguments({"key": 1024}) == {"key": 1024}


def test_ordinary_settings_are_kept():
    kwargs = {"keys": 3, "max_tokens": 4096, "items": ["key", "door"], "mode": "basic training"}
    settings = {
        "env": {"id": "envs.door_key:Env", "kwargs": kwargs},
        "wrappers": [{"/home/author/w.py:Log": {"mode": "terse"}}],
        "teams": {"monkeys": {"agents": ["monkey_0"], "algorithm": {"name": "qmix"}}},
    }
    assert without_secrets(settings) == settings


@pytest.mark.parametrize(
    "name", ["key_position", "keysCollected", "keyboard", "monkey", "token_colour", "author"]
)
def test_a_plain_word_under_an_ordinary_name_is_kept_and_other_text_is_not(name):
    assert without_secrets({name: "top-left"}) == {name: "top-left"}
    assert without_secrets({name: "Zx81kQ0pWm"}) == {name: "<withheld>"}


@pytest.mark.parametrize(
    "name", ["key", "openai_key", "key_id", "KEY_2", "token_value", "api_key_old", "auth_user"]
)
def test_a_plain_word_under_a_secrets_name_is_withheld(name):
    assert without_secrets({name: "hush"}) == {name: "<withheld>"}
    assert scrubbed("it is hush") == "it is <withheld>"


def test_the_name_of_a_metric_makes_no_secret_of_its_reduction():
    env = {"metrics": {"has_key": "sum", "secret": "last"}}
    settings = {"env": env, "evaluation": {"env": env}, "stages": [{"env": env}]}
    assert without_secrets(settings) == settings


def test_an_error_loses_a_secret_that_it_quotes_with_escapes():
    without_secrets({"password": (secret := "hush\\é'")})
    assert "hush" not in scrubbed(f"{secret!r} {json.dumps(secret)}")


def test_an_error_loses_the_secrets_that_were_met():
    without_secrets({"dsn": "host=db password=hunter2 port=1", "token": "abcd"})
    assert scrubbed("hunter2, abcd or abcde") == "<withheld>, <withheld> or abcde"


def test_absolute_paths_lose_their_folders():
    paths = ["/home/a b/map.txt", "gym:/home/a/e.py:X", "sim -m /home/a/m", "batched/tag", "a / b"]
    assert without_folders(paths) == ["map.txt", "gym:e.py:X", "sim -m m", "batched/tag", "a / b"]


@pytest.mark.slow
def test_nothing_that_a_sweep_shows_holds_a_secret(marl, tmp_path, monkeypatch):
    drawn, of = [], Picture.of

    def noting(figure, *rest):
        drawn.extend(text.get_text().replace("\n", "") for text in figure.findobj(Text))
        return of(figure, *rest)

    monkeypatch.setattr(Picture, "of", noting)
    kwargs = {"dsn": "host=db password=hush0", "headers": ["Authorization: Bearer hush1"]}
    space = {"env.kwargs.api_key": ["hush2", "hush3"], "env.kwargs.map": ["/home/ada/big.txt"]}
    run = made_run(
        tmp_path / "run",
        [1, 2],
        seed=0,
        env={"id": f"{__name__}:Connected", "kwargs": kwargs},
        evaluation={"env": {"kwargs": {"dsn": "host=test password=hush4"}}},
        tune={"space": space},
    )
    sweeps.conclude(read_stored(run.path / "config.yaml"), run)
    out, config = tmp_path / "out", run.path / "config.yaml"
    shown = [
        marl("report", run.path, "--out", out, "--episodes", 1, "--against", run.path),
        marl("status", run.path),
        marl("status", run.path, "--json"),
        marl("export", run.path, "--out", out / "bundle"),
        marl("train", config, "--dry-run"),
        marl("train", config, "--dry-run", "--set", "env.kwargs.fail=true"),
    ]
    assert [status for status, *_ in shown[:5]] == [0] * 5 and "refuses" in shown[5][2]
    files = [file for file in (*out.rglob("*"), run.path / "ranking.json") if file.is_file()]
    texts = [file.read_text() for file in files if file.suffix in (".csv", ".json", ".md", ".tex")]
    page = (out / "index.html").read_text().split('"')
    texts += [part for part in page if not part.startswith("data:")]
    assert "hush" not in json.dumps([shown, texts, drawn, [file.name for file in files]])
    assert "big.txt" in drawn and not any("/home" in it or str(tmp_path) in it for it in drawn)
    assert len({row["task"] for row in read_csv(out / "trials.csv")}) == 2
    assert read_stored(run.path / "best.yaml").env.kwargs["api_key"] == "hush3"
