"""How tasks score their stored outcomes again, with each image left out in turn. Nothing here imports torch."""
