"""How a resolved config runs on the devices at hand: runner, batches, optimiser, schedule and hooks."""
