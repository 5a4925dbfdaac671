"""The long-running harness: one context plans, then fresh ones each build one feature, and we check each.

`project.py` is its state, `rounds.py` decides which context comes next, and `review.py` judges the last.
"""
