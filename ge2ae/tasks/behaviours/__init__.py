"""How tasks run, what they keep of each image, and how they predict and draw. Tasks with like outputs share one."""
