"""`ge2ae clean`: what a benchmark's folder can do without, and its removal. Nothing here imports torch."""
