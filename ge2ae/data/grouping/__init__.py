"""Finds the images that show one item, such as a patient, a video or a physical sign. No encoder takes part."""
