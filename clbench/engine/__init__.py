"""One run: its task loop, its clocks, its model, and the only holder of test data."""
