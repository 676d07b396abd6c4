"""One module for each command, which is also a public function of `clbench`."""
