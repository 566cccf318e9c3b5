"""Following a job through a client whose connection breaks."""

from types import SimpleNamespace

import pytest

from marl_rllib.launch import ray_jobs


class Breaking:
    """Each connection sends the log from its start, as Ray's does. All but the last break."""

    def __init__(self, connections, exit_code=2):
        self.connections, self.exit_code = list(connections), exit_code

    async def tail_job_logs(self, job_id):
        for piece in self.connections.pop(0):
            yield piece
        if self.connections:
            raise ConnectionResetError

    def list_jobs(self):
        status = SimpleNamespace(value="RUNNING" if self.connections else "FAILED")
        facts = {"submission_id": "a", "start_time": 0, "metadata": None, "message": "no node"}
        return [SimpleNamespace(status=status, driver_exit_code=self.exit_code, **facts)]


@pytest.fixture
def follow(marl, monkeypatch):
    monkeypatch.setattr(ray_jobs, "time", SimpleNamespace(sleep=lambda seconds: None))

    def follow(client):
        monkeypatch.setattr(ray_jobs, "_client", lambda url: client)
        return marl("jobs", "follow", "a", "--address", "127.0.0.1:8265")

    return follow


def test_no_output_is_lost_or_repeated(follow):
    assert follow(Breaking([["ab", "c"], [], ["a", "bcd", "e"]])) == (2, "abcde", "")


def test_a_server_that_stays_away_is_given_up(follow):
    status, _, errors = follow(Breaking([[]] * 20))
    assert status == 1 and "may still be running: marl jobs follow a" in errors


@pytest.mark.parametrize(("exit_code", "message"), [(None, "no node"), (137, "status 137")])
def test_a_job_that_was_killed_says_so(follow, exit_code, message):
    status, _, errors = follow(Breaking([[]], exit_code))
    assert status == 1 and message in errors
