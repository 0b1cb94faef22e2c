"""Benchmarks on raw text."""
