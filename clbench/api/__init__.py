"""What a plugin is written against. Import these names from `clbench` itself."""
