import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support.faults")

# As the command does, and before NumPy loads: spinning threads would starve the servers under test.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# How long one example takes says more about the machine's other work than about the code.
settings.register_profile("foreshock", deadline=None)
settings.load_profile("foreshock")
