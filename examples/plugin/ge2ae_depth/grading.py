"""How wrong the depth task is on each image. With this, the page has a gallery of its mistakes."""

import numpy as np

from ge2ae.records.outcomes import Outcomes
from ge2ae.tasks.grading.grades import Answer, Grades


def grade(outcomes: Outcomes) -> Grades:
    """Put the largest RMSE first. An image without a measured pixel is not scored."""
    pixels = outcomes["pixels"]
    errors = np.sqrt(outcomes["squared_error"] / np.where(pixels > 0, pixels, np.nan))

    def answer(image: int) -> Answer:
        return Answer(truth="", prediction=f"off by {errors[image]:.2f} m")

    return Grades(errors, answer, order="the largest RMSE first", truths=pixels)
