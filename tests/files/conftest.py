import pytest

from tests.files.support import read


@pytest.fixture
def read_content(tmp_path):
    """Read text or bytes as a file whose name tells nothing."""

    def read_content(content, **settings):
        (tmp_path / "ratings").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / "ratings", **settings)

    return read_content
