"""MIEB's few-shot protocol as a plain script, which imports nothing of ours."""

from collections import Counter

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.linear_model import LogisticRegression


@torch.no_grad()
def embeddings(source, paths):
    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
    model = transformers.AutoModel.from_pretrained(source).eval()
    rows = []
    for start in range(0, len(paths), 32):
        inputs = processor([Image.open(path).convert("RGB") for path in paths[start : start + 32]], return_tensors="pt")
        if hasattr(model, "get_image_features"):
            rows.append(model.get_image_features(**inputs).pooler_output)
        else:
            rows.append(model(**inputs).last_hidden_state[:, 0])
    return torch.cat(rows).numpy()


def draws(labels, shots, count):
    order = list(range(len(labels)))
    for _ in range(count):
        np.random.RandomState(42).shuffle(order)
        seen = Counter()
        drawn = []
        for row in order:
            if seen[labels[row]] < shots:
                seen[labels[row]] += 1
                drawn.append(row)
        yield drawn


def experiments(source, train, test, shots, count):
    """Yield the accuracy of each draw in percent, its rows, and its probabilities. An image's folder is its class."""
    vectors, scored = np.split(embeddings(source, [*train, *test]), [len(train)])
    labels = np.array([path.parent.name for path in train])
    for rows in draws(labels, shots, count):
        classifier = LogisticRegression(max_iter=100).fit(vectors[rows], labels[rows])
        yield (
            100 * classifier.score(scored, [path.parent.name for path in test]),
            rows,
            classifier.predict_proba(scored),
        )
