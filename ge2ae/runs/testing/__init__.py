"""`ge2ae test`: scores weights that are trained already on data that they have not seen."""
