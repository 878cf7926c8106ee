"""Flags hosts that make jobs fail: `outcomes` collects, `verdict` judges, and `watch` acts."""
