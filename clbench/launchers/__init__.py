"""Where jobs are trained: in this process, in processes of their own, or on Slurm."""
