import gc
import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["MESHWRIGHT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MESHWRIGHT_TRACEBACK"] = "1"
    gc.freeze()  # The collector would go through all the imported modules again and again.
