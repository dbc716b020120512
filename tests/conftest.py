import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("PFRPN_REFERENCE_DATA", ROOT.parent / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip("needs the reference outputs and data sets, which are not part of the repository")
    return folder
