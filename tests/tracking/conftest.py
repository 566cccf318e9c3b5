import pytest

from tests.support.cluster import free_port


@pytest.fixture(autouse=True)
def no_account(tmp_path, monkeypatch):
    """Nothing of the user's is read, and W&B's address is a port here where nothing listens."""
    for name in ("API_KEY", "MODE", "IDENTITY_TOKEN_FILE", "ENTITY"):
        monkeypatch.delenv(f"WANDB_{name}", raising=False)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
