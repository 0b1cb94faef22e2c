"""The blend over candidates: ``rows -> members -> candidates -> probabilities -> label sets``.

``plan`` says which members are fitted on which rows, and ``fitting`` does that on the host. The
result, a ``model.Model``, is one pure function from a row's arrays to its candidates, and
``decision`` turns those into probabilities and label sets. It holds no training row.
"""
