"""Tables, statistics and figures from stored runs. Nothing here needs torch or a plugin."""
