"""The report's stages. Each runs its steps in turn, and goes on after one that fails."""

from tools.gpu_report.stages import checks, recipes, speed, study

STAGES = {"checks": checks.run, "recipes": recipes.run, "speed": speed.run, "study": study.run}
