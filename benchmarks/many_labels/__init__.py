"""Time, cost and memory with hundreds to thousands of labels."""
