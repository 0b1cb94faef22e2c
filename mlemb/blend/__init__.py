"""The host half of ``MinCostClassifier``: its plan, and the fitting of its members and stack.

``plan`` says which members are fitted on which rows, and ``fitting`` carries that out. The result
is ``mlemb.methods.mincost.Model``, one pure function from a row's arrays to its label set.
"""
