"""Each private name of wandb's that is used does what it is used for."""

import os

import psutil
import pytest
import wandb

from marl_rllib.tracking import wandb_internals
from tests.support.wandb import KEY


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wandb.teardown()  # so that it reads this test's environment
    yield
    wandb.teardown()


@pytest.mark.parametrize("where", ["variable", "file", None])
def test_the_mode_is_wandbs_own(tmp_path, monkeypatch, where):
    if where == "variable":
        monkeypatch.setenv("WANDB_MODE", "offline")
    elif where == "file":  # as `wandb offline` leaves it
        (tmp_path / "wandb").mkdir()
        (tmp_path / "wandb" / "settings").write_text("[default]\nmode = offline\n")
    assert wandb_internals.own_mode() == ("offline" if where else "online")


@pytest.mark.parametrize("where", ["variable", "file", None])
def test_a_key_is_found_with_no_server_and_no_service(tmp_path, monkeypatch, where):
    if where == "variable":
        monkeypatch.setenv("WANDB_API_KEY", KEY)
    elif where == "file":  # as `wandb login` leaves it
        host = os.environ["WANDB_BASE_URL"].removeprefix("http://")
        (tmp_path / "netrc").write_text(f"machine {host}\n  login user\n  password {KEY}\n")
    before = psutil.Process().children()
    assert wandb_internals.has_key() == bool(where)
    assert psutil.Process().children() == before


@pytest.mark.slow
def test_a_released_id_can_be_opened_and_its_log_read(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    options = {"id": "mine", "dir": tmp_path, "reinit": "create_new"}
    with pytest.raises(wandb.errors.CommError):
        wandb.init(mode="online", settings=wandb.Settings(init_timeout=1), **options)
    wandb_internals.release("mine")
    with wandb.init(mode="offline", **options) as run:
        run.log({"long": "x" * 100_000, "env_steps": 30}, step=3)  # a record of several blocks
        run.log({"env_steps": 70}, step=7)
    assert wandb_internals.last_row(tmp_path / "wandb", "mine") == (7, 70)
