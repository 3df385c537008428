"""`ge2ae predict`: a finished run or an encoder, applied to images that have no labels."""
