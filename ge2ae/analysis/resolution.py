"""GFNet's Figure 2: accuracy at input sizes that the classifier was not trained for."""

import torch
from matplotlib.figure import Figure

from ge2ae.analysis.classifiers import Classifier, open_classifier
from ge2ae.analysis.figures import escape_label, new_figure
from ge2ae.analysis.images import BATCH_SIZE, batches, normalised
from ge2ae.analysis.request import AnalysisRequest, AnalysisResult
from ge2ae.data.dataset import Dataset, Sample
from ge2ae.data.options import OF_SPLIT
from ge2ae.models.architecture import as_grid
from ge2ae.utils.errors import DataError, format_list

DEFAULT_SIZES = range(128, 449, 64)
#: With fewer, the 95% sampling error of an accuracy passes 10 points.
MIN_IMAGES = 100


def analyze(request: AnalysisRequest) -> AnalysisResult:
    """Measure each classifier's top-1 accuracy on the scored split, at each input size."""
    dataset = request.dataset("classes")
    assert dataset.eval is not None
    samples = request.samples_to_measure(MIN_IMAGES, dataset.eval)
    sizes = sorted(set(request.sizes or DEFAULT_SIZES))
    classifiers = {name: open_classifier(name, source) for name, source in request.named_sources().items()}
    for name, classifier in classifiers.items():
        unknown = [wanted for wanted in dataset.classes if wanted not in classifier.classes]
        if unknown:
            raise DataError(f"{name} does not know these classes of {dataset.root}: {format_list(unknown)}.")
    top1 = {name: _accuracies(each, samples, dataset, sizes) for name, each in classifiers.items()}

    summary = []
    for name, scores in top1.items():
        by_size = ", ".join(f"{size} px {score:.1f}" for size, score in zip(sizes, scores, strict=True))
        summary.append(f"{name}: {by_size}")
    numbers = {"images": len(samples), "split": dataset.eval.name, "sizes": sizes, "top1": top1}
    return AnalysisResult(_figure(top1, sizes, classifiers, len(samples)), numbers, summary)


@torch.no_grad()
def _accuracies(classifier: Classifier, samples: list[Sample], dataset: Dataset, sizes: list[int]) -> list[float]:
    """Return the top-1 accuracy at each size. The classifier chooses among all its classes, as in `ge2ae test`."""
    assert dataset.eval is not None
    columns = torch.tensor([classifier.classes.index(name) for name in dataset.classes])
    candidates = torch.arange(len(classifier.classes))
    if dataset.options.eval_classes == OF_SPLIT:
        candidates = columns[[sample["gt_label"] for sample in dataset.eval.samples]].unique()
    correct = dict.fromkeys(map(as_grid, sizes), 0)
    label_batches = torch.tensor([sample["gt_label"] for sample in samples]).split(BATCH_SIZE)
    for batch, labels in zip(batches(samples, list(correct), classifier.framing), label_batches, strict=True):
        for size, images in batch.items():
            logits = classifier.logits(normalised(images, classifier.encoder))
            predicted = candidates[logits.cpu()[:, candidates].argmax(1)]
            correct[size] += int((predicted == columns[labels]).sum())
    return [100 * count / len(samples) for count in correct.values()]


def _figure(top1: dict[str, list[float]], sizes: list[int], classifiers: dict[str, Classifier], images: int) -> Figure:
    figure, [[axes]] = new_figure(1, 1, width=4.4, height=3)
    for name, scores in top1.items():
        [line] = axes.plot(sizes, scores, marker="o", markersize=4, label=escape_label(name))
        axes.axvline(classifiers[name].image_size, color=line.get_color(), linestyle=":", linewidth=1)
    title = f"{images} images; the dotted line is the trained size"
    axes.set(xlabel="input size in pixels", ylabel="top-1 accuracy (%)", xticks=sizes, title=title)
    axes.legend()
    return figure
