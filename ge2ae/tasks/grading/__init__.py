"""How wrong each scored image's outcome is, which the gallery of mistakes goes by. It needs no torch."""
