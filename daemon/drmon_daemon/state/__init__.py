"""The cluster's state, as a pure fold: reports and the time go in, and changes come out.

Nothing here does I/O or reads a clock. Start at fold.py.
"""
