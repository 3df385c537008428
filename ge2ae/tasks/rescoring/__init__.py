"""How tasks score their stored outcomes again, with each group left out in turn. Nothing here imports torch."""
