"""Turning a request into a list of jobs: names, plugins, settings and devices."""
