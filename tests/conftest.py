import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def golden():
    return Path(os.environ.get("RSJAX_GOLDEN", ROOT / "tests" / "golden"))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("RSJAX_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent; set RSJAX_DATA")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache, and off the real download address."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RSJAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("RSJAX_VEDAI_URL", "http://127.0.0.1:9/")
        yield


@pytest.fixture
def rsjax(capsys):
    """Runs the command line in this process. Gives its status, output and messages."""
    from rsjax.main import main
    from rsjax.progress import log

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    yield run
    log.handlers, log.propagate = [], True
