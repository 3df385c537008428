"""One run, from a recipe to a plan and a record. Tasks, records and job files import neither torch nor OpenMMLab."""
