"""The work that is timed: a module for each engine, with functions of a `Clock` that return an answer to check."""
