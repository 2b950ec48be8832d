import pytest

from tests.reuse.nights import Nights


@pytest.fixture
def nights(project):
    return Nights(project)
