"""Ranks a gallery for each query, in blocks, and scores the rankings by MAP@R (Musgrave et al., 2020) and by recall.

It also finds how far each gallery image moves the queries' scores, which the intervals need within one split.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ge2ae.data.matches import METRICS, RECALL_AT, Matches, sum_over_matches
from ge2ae.engine.devices import without_tf32
from ge2ae.engine.dist import all_reduce_sum, shard_indices, shard_size
from ge2ae.utils.logging import track_progress

#: Bounds the memory: the similarities of one block of queries, with a ranked image counted as several.
VALUES_AT_ONCE = 2**24
VALUES_PER_RANKED = 16
#: How far a ranking is followed past a large group, to see what would be found without that.
MAX_GROUP_DEPTH = 1000
#: Similarities that differ by less are those of embeddings which only rounding tells apart.
ROUNDING = 1e-12


class Ranked(NamedTuple):
    """The rankings of some queries, as (queries, depth), with the nearest first.

    Attributes:
        rows: The gallery's rows.
        is_match: Whether each is a match.
        is_counted: Whether each lies outside the query's group. The others come last.
    """

    rows: Tensor
    is_match: Tensor
    is_counted: Tensor


class Retrieved(NamedTuple):
    """What the search gives. Scores are fractions, in the order of `METRICS`.

    Attributes:
        scores: (queries, metrics) Each query's scores, which are 0 without a match.
        nearest: (queries, 10) The first rows of each ranking, and -1 past its end.
        effects: (gallery, 2, metrics) What each gallery image adds to the sum of the scores of the queries of other
            classes, and to that of its own class.
    """

    scores: Tensor
    nearest: Tensor
    effects: Tensor


@without_tf32()
def retrieve(queries: Tensor, gallery: Tensor, matches: Matches) -> Retrieved:
    """Search the gallery for each query, by embeddings of unit length. The ranks share the work, and get the whole."""
    device = gallery.device
    query_labels, query_groups = (torch.from_numpy(each).to(device) for each in matches.queries)
    labels, groups = (torch.from_numpy(each).to(device) for each in matches.gallery)
    counts = torch.from_numpy(matches.counts).to(device)
    found = Retrieved(
        scores=gallery.new_zeros(len(queries), len(METRICS), dtype=torch.float64),
        nearest=labels.new_zeros(len(queries), max(RECALL_AT)),
        effects=gallery.new_zeros(len(gallery), 2, len(METRICS), dtype=torch.float64),
    )
    of_any_match = found.scores.new_zeros(len(queries))

    centre, offsets = _centre(gallery)
    past_a_group = max(RECALL_AT) + min(int(groups.bincount().max()), MAX_GROUP_DEPTH)
    depth = max(int(counts.max()) + 1, past_a_group)
    at_once = max(VALUES_AT_ONCE // (len(gallery) + VALUES_PER_RANKED * depth), 1)
    own_rows = shard_indices(range(len(queries)))[: shard_size(len(queries))]
    blocks = torch.tensor(own_rows, dtype=torch.int64, device=device).split(at_once)
    for rows in track_progress(blocks, "retrieval, blocks of queries", len(blocks)):
        is_alike = query_labels[rows, None] == labels
        is_own = query_groups[rows, None] == groups
        ranked = _rank(torch.addmm(offsets, queries[rows] - centre, gallery.T), is_alike, is_own, depth)
        found.nearest[rows] = ranked.rows.where(ranked.is_counted, -1)[:, : max(RECALL_AT)]

        precision, precision_effects, of_any_match[rows] = _average_precision(ranked, counts[rows])
        found.scores[rows, 0] = precision
        _add_effects(found.effects, 0, ranked, precision_effects)
        for metric, k in enumerate(RECALL_AT, 1):
            recall, recall_effects = _recall(ranked, groups[ranked.rows[:, :past_a_group]], k)
            found.scores[rows, metric] = recall
            _add_effects(found.effects, metric, ranked, recall_effects)

    of_gallery = sum_over_matches(matches.gallery, matches.queries, of_any_match.cpu().numpy())
    found.effects[:, 1, 0] += torch.from_numpy(of_gallery).to(device)
    return Retrieved(*map(all_reduce_sum, found))


def _centre(gallery: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean m, and for each embedding g the product m · g, up to a constant.

    (q - m) · g + m · g ranks as the cosine does. Where all cosines are near 1, as an untrained encoder's are, these
    terms are small, and keep the digits that fp32 would lose.
    """
    centre = gallery.mean(0)
    parts = gallery.split(max(VALUES_AT_ONCE // gallery.shape[1], 1))
    return centre, torch.cat([(part - centre).square_().sum(1) + ~part.any(1) for part in parts]) / -2


def _rank(similarities: Tensor, is_alike: Tensor, is_own: Tensor, depth: int) -> Ranked:
    """Rank `depth` images for each query. A match loses every tie, so that the order of the files gains nothing."""
    handicaps = similarities.abs().mul_(torch.finfo(similarities.dtype).eps).add_(ROUNDING)
    similarities.sub_(handicaps.mul_(is_alike)).masked_fill_(is_own, -torch.inf)
    best, rows = similarities.topk(min(depth, similarities.shape[1]))
    is_counted = best > -torch.inf
    ranked = (rows, is_alike.gather(1, rows) & is_counted, is_counted)
    return Ranked(*(F.pad(each, (0, depth - rows.shape[1])) for each in ranked))


def _average_precision(ranked: Ranked, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Score each ranking by the precisions at the matches among its first R images, summed and divided by R.

    Returns:
        The scores (queries,), and what each would lose without one gallery image: (queries, depth) for the ranked
        images, on top of (queries,) for any match.
    """
    r = counts[:, None]
    places = torch.arange(1, ranked.rows.shape[1] + 1, dtype=torch.float64, device=r.device)
    hits = ranked.is_match.cumsum(1) * ranked.is_match
    precisions = hits / places * (places <= r)
    scores = precisions.sum(1, keepdim=True) / r.clamp(1)

    def sum_after(values: Tensor) -> Tensor:
        return values.sum(1, keepdim=True) - values.cumsum(1)

    # Without an image, those after it move up one place. Without a match, R also falls by one.
    before = precisions.cumsum(1) - precisions
    earlier_places = (places - 1).clamp(1)
    without_other = (before + sum_after(hits / earlier_places * (places <= r + 1))) / r.clamp(1)
    without_match = (before + sum_after((hits - 1).clamp(0) / earlier_places * (places <= r))) / (r - 1).clamp(1)
    without_late_match = (precisions * (places < r)).sum(1, keepdim=True) / (r - 1).clamp(1)

    of_any_match = (scores - without_late_match) * (r > 1)
    of_match = (without_late_match - without_match) * (r > 1)
    effects = torch.where(ranked.is_match, of_match, scores - without_other) * (places <= r)
    return scores[:, 0], effects, of_any_match[:, 0]


def _recall(ranked: Ranked, groups: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Tell whether a match is among the first k images, and (queries, k) what is lost without each one's group."""
    is_match = ranked.is_match[:, : groups.shape[1]]
    scores = is_match[:, :k].any(1).double()
    effects = []
    for place in range(k):
        is_kept = groups != groups[:, place, None]
        without = (is_match & is_kept & (is_kept.cumsum(1) <= k)).any(1).double()
        effects.append((scores - without) * is_kept[:, :place].all(1))  # A group's first image stands for it.
    return scores, torch.stack(effects, 1)


def _add_effects(total: Tensor, metric: int, ranked: Ranked, effects: Tensor) -> None:
    rows, is_match, is_counted = (each[:, : effects.shape[1]] for each in ranked)
    sums = (2 * rows + is_match).flatten().bincount((effects * is_counted).flatten(), 2 * len(total))
    total[:, :, metric] += sums.view(-1, 2)
