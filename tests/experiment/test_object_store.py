"""Runs in a real local S3 server."""

import time

import pytest

from marl_rllib import InputError
from marl_rllib.files import write_json
from marl_rllib.runs import lock
from marl_rllib.storage import locate
from tests.support.cluster import s3_server


@pytest.fixture(scope="module")
def s3():
    with s3_server() as uri:
        yield uri


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("s3://me:hunter2@bucket/run", "no credentials"),
        ("s3://bucket/run?secret_key=hunter2", "no credentials"),
        ("s3://me:x/hunter2@bucket/run", "no credentials"),
        ("s3://bucket/run?endpoint_override=me:hunter2@127.0.0.1", "no credentials"),
        ("s3://bucket", "s3://bucket/name"),
        ("ftp://bucket/run", "gs://bucket/name"),
    ],
)
def test_a_bad_uri_is_refused_without_repeating_a_secret(uri, message):
    with pytest.raises(InputError, match=message) as caught:
        locate(uri)
    assert "hunter2" not in str(caught.value)


def test_the_query_stays_after_the_whole_path():
    assert str(locate("GS://bucket//a/?x=1") / "b") == "gs://bucket/a/b?x=1"


@pytest.mark.slow
def test_a_lease_keeps_a_second_writer_out_until_it_lapses(s3):
    run = locate(s3("leased"))
    with lock.held(run), pytest.raises(InputError, match="is writing"), lock.held(run):
        pass
    for age, held in ((5, True), (lock.LEASE_SECONDS + 5, False)):
        write_json(
            run / ".lock", {"host": "elsewhere", "pid": 1, "id": "x", "time": time.time() - age}
        )
        assert lock.is_held(run) == held
