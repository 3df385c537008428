"""Tasks, runs, result records and the leaderboard. Records and leaderboard import neither torch nor OpenMMLab."""
