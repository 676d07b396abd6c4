"""The built-in methods. Each is a plugin that uses the public API alone."""
