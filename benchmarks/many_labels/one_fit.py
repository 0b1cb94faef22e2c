"""A new process's fit and prediction on arrays in a pickle. It suits any release.

    python one_fit.py FILE

It prints the seconds of the fit and of each predicted row, the F1 loss, and the peak memory in GB.
"""

import pickle
import resource
import sys
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import mlemb

if __name__ == "__main__":
    X, Y, X_test, Y_test = pickle.loads(Path(sys.argv[1]).read_bytes())
    model, start = mlemb.MinCostClassifier(random_state=0, verbose=False), time.perf_counter()
    model.fit(X, Y)
    fit = time.perf_counter() - start
    first = model.predict(X_test[:256])
    start = time.perf_counter()
    others = model.predict(X_test[256:768])
    row = (time.perf_counter() - start) / len(others)
    labels, truth = (sp.csr_array(y, dtype=int) for y in (np.vstack([first, others]), Y_test[:768]))
    loss = np.mean((labels != truth).sum(1) / np.maximum((labels + truth).sum(1), 1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(fit, row, loss, peak * (1 if sys.platform == "darwin" else 1024) / 1e9)
