"""The aggregator: job state, the store, topics, metrics and the API."""

import os

# As numpy loads, its BLAS starts a spinning thread for each CPU. The daemon needs none of them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
