"""The likelihood of rows under the templates. Start at evaluator.py."""
