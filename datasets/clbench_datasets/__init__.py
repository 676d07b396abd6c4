"""The built-in benchmarks. Each is a plugin that uses the public API alone."""

DEMO = "digits"  # what `clbench run` trains on when no dataset is named
