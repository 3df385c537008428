"""What a run or a job leaves for the leaderboard to read. Nothing here imports torch."""
