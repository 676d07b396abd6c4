"""All that an output folder holds, and the state that each run there is in."""
