"""`ge2ae speed`: our code against OpenMMLab's own, timed turn by turn in one process."""
