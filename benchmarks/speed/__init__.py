"""Each piece of work timed beside its peer, after checking that both compute the same thing.

pip install torch
python -m benchmarks.speed --output benchmarks/results/speed.csv
"""
