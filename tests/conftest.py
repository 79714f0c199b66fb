import gc
import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["MESHWRIGHT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MESHWRIGHT_TRACEBACK"] = "1"
    # The collector would go through the imported modules, and all IR, again and again.
    gc.freeze()
    gc.set_threshold(50_000)
