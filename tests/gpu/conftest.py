"""Each test here runs on the pretend device and, where there is one, on a real GPU."""

import pytest

from tests.gpu.pretend import pretend_cuda


@pytest.fixture
def pretend(shared_ray):
    with pretend_cuda() as device:
        yield device


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.cuda)])
def gpu(request):
    """The pretend device, or None for a real one."""
    return request.getfixturevalue("pretend") if request.param == "pretend" else None
