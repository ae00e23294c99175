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
