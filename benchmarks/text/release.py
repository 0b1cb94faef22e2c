"""Fit texts as release 12e6c92 does. Rows and results are pickles on the standard streams."""

import pickle
import sys
import time

import pandas as pd
from sklearn.pipeline import make_pipeline

import mlemb

if __name__ == "__main__":
    texts, Y, new_texts = pickle.load(sys.stdin.buffer)
    start, new = time.process_time(), pd.DataFrame({"text": new_texts})
    model = make_pipeline(mlemb.TableEncoder(), mlemb.MinCostClassifier(random_state=0))
    model.fit(pd.DataFrame({"text": texts}), Y)
    seconds = time.process_time() - start
    pickle.dump((model.predict_proba(new), model.predict(new), seconds), sys.stdout.buffer)
