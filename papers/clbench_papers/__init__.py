"""The built-in papers: a data file each, found as a plugin's are."""
