"""The built-in benchmarks. Each is a plugin that uses the public API alone."""
