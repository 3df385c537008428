"""Sizes past which a file is refused at once, lest it exhaust the machine. `docs/formats.md` lists them."""

#: Of one image or mask. It is where Pillow draws the line too.
MOST_PIXELS = 178_956_970
#: Of one annotation or label file. Objects365's has 5 GB with boxes alone, and COCO's 0.5.
MOST_ANNOTATION_BYTES = 8 * 2**30
#: ImageNet-21k has 21,841.
MOST_CLASSES = 2**17
#: Of an encoder: any width, depth, count of heads or side of its input.
LARGEST_DIMENSION = 2**15
MOST_MLP_RATIO = 64
MOST_STAGES = 8
