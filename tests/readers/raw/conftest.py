import pytest

from tests.readers.raw.recording import Recording


@pytest.fixture
def run():
    """A run that has recorded nothing yet."""
    return Recording()
