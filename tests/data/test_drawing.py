"""What is drawn on an image cannot be taken for something else."""

import colorsys

import numpy as np

from ge2ae.data.drawing import WRONG, Drawing, colour


def written(labels, classes):
    """Return, for each class, the classes of the pixels on which its caption's ground is drawn."""
    drawing = Drawing(np.zeros((*labels.shape, 3), np.uint8), classes)
    drawing.segments(labels)
    pixels = np.array(drawing.image)
    return [set(labels[(pixels == colour(label)).all(2)].tolist()) for label in range(len(classes))]


def test_a_segments_name_lies_on_it_and_not_on_what_it_surrounds():
    labels = np.zeros((400, 400), int)
    labels[100:300, 100:300] = 1
    labels[20:380, 360:368] = 2  # Too thin for its name.
    assert written(labels, ["background", "three", "pole"]) == [{0}, {1}, set()]


def test_a_caption_never_runs_into_a_surer_one():
    def drawn(*lefts):
        drawing = Drawing(np.zeros((400, 400, 3), np.uint8), ["cat", "dog"])
        drawing.objects([[left, 0, 399, 399] for left in lefts], (), range(len(lefts)), [0.9, 0.5][: len(lefts)])
        return (np.array(drawing.image)[5:15, 30:390] == colour(1)).all(2).sum()

    assert drawn(0, 20) == 0 and drawn(0, 200) > 300


def test_no_class_has_the_hue_of_errors():
    red = colorsys.rgb_to_hsv(*WRONG)[0]
    distances = [abs(colorsys.rgb_to_hsv(*colour(label))[0] - red) for label in range(300)]
    assert min(min(each, 1 - each) for each in distances) > 0.05


def test_letters_beyond_ascii_are_drawn_as_themselves():
    def drawn(name):
        drawing = Drawing(np.zeros((64, 64, 3), np.uint8), [name])
        drawing.caption(0)
        return drawing.image.tobytes()

    assert len({drawn(name) for name in "éüжλ"}) == 4
