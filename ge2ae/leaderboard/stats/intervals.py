"""95% confidence intervals of scores and of gains, over the test images and the seeds.

The variance over test images is a delete-a-group jackknife's, which pairs the encoders. The variance over seeds is the
sample's. `docs/reference/statistics.md` describes the method, and `docs/validation.md` its coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

from ge2ae.tasks.rescoring.estimates import COMMONEST_ANSWER, Estimate, Smoothing

CONFIDENCE = 0.95
ALPHA = 1 - CONFIDENCE
NORMAL_QUANTILE = NormalDist().inv_cdf(1 - ALPHA / 2)
#: A smaller difference is rounding, and no noise to judge by. It is in points, or else a share of the largest score.
RESOLUTION = 1e-9
#: Each group of a cross-validation also trains the models that score the others, which the jackknife does not see.
#: This factor on the variance was chosen by simulation.
CROSS_VALIDATION_INFLATION = 1.4
#: A standard error that one group makes alone grows by this share, where errors have no bound. Chosen by simulation.
TAIL_WIDENING = 0.7
#: A percentage p whose p (100 - p) is below this counts as 0 or 100.
MIN_BINOMIAL_VARIANCE = 1e-3
#: Stands for infinitely many degrees of freedom.
MIN_INVERSE_DOF = 1e-9
TINY = np.finfo(float).tiny


class IntervalKind(StrEnum):
    """The sources of noise that an interval covers. The values are stored in `leaderboard.json`."""

    BOTH = "images and seeds"
    #: Nothing in the task is random.
    IMAGES = "images"
    ONE_SEED = "images, one seed"
    SEEDS = "seeds (Welch)"


#: A gain's interval is of the weaker kind of its two scores'.
WEAKEST_FIRST = (IntervalKind.SEEDS, IntervalKind.ONE_SEED, IntervalKind.BOTH, IntervalKind.IMAGES)


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float
    kind: IntervalKind


class Gain(NamedTuple):
    """The difference of two scores, signed so that an improvement is positive."""

    value: float
    interval: Interval | None


@dataclass(frozen=True)
class SeedSummary:
    """The mean and the spread of a score over seeds."""

    mean: float
    #: The sample standard deviation, or `None` for one seed.
    std: float | None
    count: int

    @classmethod
    def of(cls, scores: Sequence[float]) -> "SeedSummary":
        """Summarise one score for each seed."""
        count = len(scores)
        mean = fmean(scores)
        if count == 1:
            return cls(mean, None, count)
        squares = math.fsum((score - mean) ** 2 for score in scores)  # `statistics.stdev` is slow: it uses fractions.
        return cls(mean, math.sqrt(squares / (count - 1)), count)


def signed_summary(summary: SeedSummary, higher_is_better: bool) -> SeedSummary:
    """Negate the mean of an error, so that a higher mean is always a better one."""
    return summary if higher_is_better else replace(summary, mean=-summary.mean)


def student_quantile(inverse_dof: np.ndarray | float, alpha: np.ndarray | float) -> np.ndarray:
    """Return the 1 - alpha / 2 quantile of Student's t distribution with 1 / `inverse_dof` degrees of freedom."""
    from scipy.special import stdtrit  # It is slow to import, and `scipy.stats` would take a second more.

    return stdtrit(1 / np.clip(inverse_dof, MIN_INVERSE_DOF, 1), 1 - alpha / 2)


def interval_half_width(
    *,
    image_variance: np.ndarray,
    seed_variance: np.ndarray,
    interaction_variance: np.ndarray,
    welch_denominator: np.ndarray,
    effective_groups: float,
    alpha: np.ndarray | float = ALPHA,
) -> np.ndarray:
    """Return the half-width h of Student's interval for a mean over both test images and seeds.

    The interaction of images and seeds lies in both of their variances, and must count once:

        V_shared = max(V_images - V_interaction, 0)
        V        = V_shared + V_seeds
        1 / dof  = (welch_denominator / V_seeds + V_shared / dof_images) / V
        V_min    = V_shared + (V_images - V_shared) / 3
        h        = max(t(dof) √V, t(dof_images) √V_min)

    Without a variance over images, this is the interval of Welch (1947).

    Args:
        image_variance: V_images, the jackknife variance over the groups of test images.
        seed_variance: V_seeds, the sum of s² / n over the one or two encoders, with n seeds each.
        interaction_variance: V_interaction, which comes from seeds that err on different images.
        welch_denominator: The sum of (s² / n)² / (n - 1) over the same encoders.
        effective_groups: The effective number of groups of images, which is dof_images + 1.
        alpha: The significance level. An array is broadcast against the variances.
    """
    shared_variance = (image_variance - interaction_variance).clip(0)
    variance = shared_variance + seed_variance
    image_inverse_dof = 1 / max(effective_groups - 1, 1)
    # Each part's inverse degrees of freedom are weighted by its share of the variance. Satterthwaite squares the
    # shares, which with three seeds covers only 92%.
    inverse_dof = (welch_denominator / (seed_variance + TINY) + shared_variance * image_inverse_dof) / (variance + TINY)
    half_width = student_quantile(inverse_dof, alpha) * np.sqrt(variance)

    # Seeds whose scores happen to agree still disagree on images. Student's quantile allows for that chance in part,
    # so keeping the whole interaction would cover up to 99%. The third was chosen by simulation.
    min_variance = shared_variance + (image_variance - shared_variance) / 3
    min_half_width = student_quantile(image_inverse_dof, alpha) * np.sqrt(min_variance)
    return np.maximum(half_width, min_half_width)


def wilson_interval(
    scores: np.ndarray, half_widths: np.ndarray, effective_groups: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the score interval of Wilson (1927) for percentages p.

        (p + 50 k ± √(k p (100 - p) + (50 k)²)) / (1 + k),   where k = z² / n

    The sample size n is the one at which the normal interval has the given half-width h, so k = h² / (p (100 - p)).
    At 0 and 100, where h says nothing, n is the number of groups, so that these scores have a width too.
    """
    binomial_variance = scores * (100 - scores)
    z2_over_n = np.where(
        binomial_variance > MIN_BINOMIAL_VARIANCE,
        half_widths**2 / binomial_variance.clip(MIN_BINOMIAL_VARIANCE),
        NORMAL_QUANTILE**2 / effective_groups,
    )
    centre = scores + 50 * z2_over_n
    radius = np.sqrt(z2_over_n * binomial_variance.clip(0) + (50 * z2_over_n) ** 2)
    lows = (centre - radius) / (1 + z2_over_n)
    highs = (centre + radius) / (1 + z2_over_n)
    return np.minimum(lows, scores), np.maximum(highs, scores)


def tail_inflation(influences: np.ndarray) -> np.ndarray:
    """Return the factor on the variance of each row of influence values. One that rests on few groups is unsure."""
    squares = np.square(influences)
    shares = squares / squares.sum(-1, keepdims=True).clip(TINY)
    return (1 + TAIL_WIDENING * np.square(shares).sum(-1)) ** 2


def log_bounds(bounds: np.ndarray, scores: np.ndarray, perfect: float) -> np.ndarray:
    """Bend the bounds of scores into those of the logarithm of their distance from `perfect`, by the delta method."""
    distances = scores - perfect
    return perfect + distances * np.exp((bounds - scores) / np.where(distances == 0, np.inf, distances))


@dataclass(frozen=True)
class ImageNoise:
    """The sampling error that the choice of test images gives one encoder's mean over its seeds."""

    #: (groups,): the jackknife's influence values. Their squares sum to its variance.
    influence: np.ndarray
    #: The part of that variance which comes from seeds that err on different images. Their spread holds it too.
    interaction_variance: float
    #: The variance of one more image that is right or wrong, for a score that counts images (Bonett and Price).
    pseudo_count_variance: float
    #: How many groups of one size would hold as much information (Kish).
    effective_groups: float
    #: What can be scored without looking at the images.
    floor: float | None = None
    smoothing: Smoothing | None = None
    floor_name: str = COMMONEST_ANSWER
    #: The noise of random repeats within a run. It is independent between encoders.
    repeat_variance: float = 0.0
    #: The score of no error at all, if errors have no bound.
    perfect: float | None = None

    @classmethod
    def of(cls, seeds: Sequence[Sequence[Estimate]], groups: np.ndarray, is_cross_validated: bool) -> "ImageNoise":
        """Estimate the noise by the delete-a-group jackknife.

        With G groups, and θ₋g the score without group g, a seed's influence values are

            u_g = (mean(θ₋) - θ₋g) √((G - 1) / G),   so that   Var(θ) = Σ u_g².

        Args:
            seeds: For each seed, the estimates of its runs. A seed counts by their mean.
            groups: (images,): each image's group.
            is_cross_validated: Whether the scored images also trained the other folds' models.
        """
        sizes = np.bincount(groups).astype(float)
        left_out = np.array(  # (seeds, groups)
            [np.mean([_leave_one_group_out(run.without, groups) for run in runs], axis=0) for runs in seeds]
        )
        inflation = CROSS_VALIDATION_INFLATION if is_cross_validated else 1
        influences = (left_out.mean(1, keepdims=True) - left_out) * np.sqrt(inflation * (1 - 1 / len(sizes)))
        interaction_variance = influences.var(0, ddof=1).sum() / len(seeds) if len(seeds) > 1 else 0

        first = seeds[0][0]
        points_per_image = (first.step or 100 / len(groups)) if first.counts_images else 0
        smoothings = [run.smoothing for runs in seeds for run in runs if run.smoothing]
        return cls(
            influence=influences.mean(0).astype(np.float32),
            interaction_variance=float(interaction_variance),
            pseudo_count_variance=points_per_image**2 / len(seeds),
            effective_groups=sizes.sum() ** 2 / np.square(sizes).sum(),
            floor=first.floor,
            smoothing=Smoothing(*np.mean(smoothings, axis=0)) if smoothings else None,
            floor_name=first.floor_name,
            repeat_variance=fmean(run.repeat_variance for runs in seeds for run in runs) / len(seeds),
            perfect=first.perfect,
        )


def _leave_one_group_out(left_out: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the score without each group, up to a constant.

    A plug-in may leave out single images. Their changes then add up to a group's, exactly so for a mean.
    """
    sizes = np.bincount(groups)
    if len(sizes) in (1, len(left_out)):
        return left_out[: len(sizes)]
    summed_changes = np.bincount(groups, left_out - left_out.mean())
    return summed_changes * (len(groups) - 1) / (len(groups) - sizes)


class EncoderScore(NamedTuple):
    """One encoder's score in one metric, with what is known of its noise."""

    #: Its mean is NaN if the encoder's records lack the metric.
    score: SeedSummary
    #: `None` without the outcomes of its images.
    noise: ImageNoise | None = None
    is_deterministic: bool = False

    @property
    def interval_kind(self) -> IntervalKind:
        if self.noise is None:
            return IntervalKind.SEEDS
        if self.score.count > 1:
            return IntervalKind.BOTH
        return IntervalKind.IMAGES if self.is_deterministic else IntervalKind.ONE_SEED


class Gains(NamedTuple):
    """The gains of some encoders over every encoder, as arrays (rows, encoders)."""

    values: np.ndarray
    #: NaN where a gain has no interval.
    half_widths: np.ndarray
    variances: np.ndarray


class MetricComparison:
    """The intervals of all scores and gains in one metric of one table.

    Attributes:
        sign: 1 if a higher score is better, and else -1.
        means: (encoders,): the scores.
        seed_variances: (encoders,): s² / n, the variance of a mean over n seeds.
        has_images: (encoders,): whether the noise of the test images is known.
        has_one_seed: (encoders,): whether a random task has run once, so that another seed could reverse the order.
        group_count: The number of groups of test images, or 0 if no encoder has outcomes.
        is_one_group: Whether there is a single group, which shows nothing of how groups differ.
        floor: What can be scored without looking at the images.
        floor_name: What scores that.
        resolution: The smallest difference that is more than rounding.
    """

    def __init__(
        self, encoder_scores: Sequence[EncoderScore], higher_is_better: bool, is_percent: bool, is_refused: bool = False
    ) -> None:
        """`is_refused` says that no honest interval can be had, so that the seeds alone must not give one."""
        self.encoder_scores = encoder_scores
        self.sign = 1 if higher_is_better else -1
        self.is_percent = is_percent

        summaries = [each.score for each in encoder_scores]
        stds = np.array([summary.std or 0 for summary in summaries], float)
        self.means = np.array([summary.mean for summary in summaries], float)
        self.resolution = RESOLUTION * (1 if is_percent else np.nanmax(abs(self.means), initial=0) or 1)
        self.seed_counts = np.array([summary.count for summary in summaries], float)
        self.seed_variances = stds**2 / self.seed_counts
        self.has_one_seed = np.array([each.score.count == 1 and not each.is_deterministic for each in encoder_scores])
        self._welch_terms = self.seed_variances**2 / np.maximum(self.seed_counts - 1, 1)

        noises = [each.noise for each in encoder_scores]
        known = [noise for noise in noises if noise]
        self.has_images = np.array([noise is not None for noise in noises])
        self.group_count = max((len(noise.influence) for noise in known), default=0)
        self.effective_groups = min((noise.effective_groups for noise in known), default=0)
        self.floor = next((float(noise.floor) for noise in known if noise.floor is not None), None)
        self.floor_name = known[0].floor_name if known else COMMONEST_ANSWER
        self._perfect = known[0].perfect if known else None
        self._interactions = np.array([noise.interaction_variance if noise else 0 for noise in noises], float)
        self._pseudo_counts = np.array([noise.pseudo_count_variance if noise else 0 for noise in noises], float)

        self.is_one_group = self.group_count == 1
        self.has_intervals = bool(self.group_count or self.seed_variances.any()) and not (
            self.is_one_group or is_refused
        )
        self._gains_over: dict[int, list[Gain]] = {}

    @property
    def influences(self) -> np.ndarray:
        """The influence values (encoders, groups) of the signed scores. An encoder without outcomes has zeros."""
        zeros = np.zeros(self.group_count)
        influences = [each.noise.influence if each.noise else zeros for each in self.encoder_scores]
        return self.sign * np.array(influences, float)

    @cached_property
    def image_covariances(self) -> np.ndarray:
        """The covariances (encoders, encoders) of the scores: the jackknife's Σ u_ag u_bg, and any repeats' noise."""
        influences = self.influences
        repeats = [each.noise.repeat_variance if each.noise else 0 for each in self.encoder_scores]
        return influences @ influences.T + np.diag(repeats)

    @cached_property
    def _pair_inflations(self) -> np.ndarray:
        """The `tail_inflation` (encoders, encoders) of each gain."""
        influences = self.influences
        return np.array([tail_inflation(own - influences) for own in influences])

    @cached_property
    def intervals(self) -> list[Interval | None]:
        """The interval of each score: Wilson's for a percentage with outcomes, and else Student's."""
        if not self.has_intervals:
            return [None] * len(self.encoder_scores)
        smoothings = [each.noise and each.noise.smoothing for each in self.encoder_scores]
        shifts, added_variances = np.array([smoothing or (0, 0) for smoothing in smoothings], float).T
        jackknife_variances = self.image_covariances.diagonal() if self.group_count else 0
        if self._perfect is not None:
            jackknife_variances = jackknife_variances * tail_inflation(self.influences)
        half_widths = interval_half_width(
            image_variance=jackknife_variances + added_variances,
            seed_variance=self.seed_variances,
            interaction_variance=self._interactions,
            welch_denominator=self._welch_terms,
            effective_groups=self.effective_groups,
        )
        centres = self.means + shifts
        bounds = np.array([centres - half_widths, centres + half_widths])
        if self._perfect is not None:
            bounds = np.where(self.has_images, log_bounds(bounds, self.means, self._perfect), bounds)
        if self.is_percent and self.group_count:
            bounds = np.where(self.has_images, wilson_interval(centres, half_widths, self.effective_groups), bounds)
        if self.is_percent:
            bounds = bounds.clip(0, np.maximum(self.means, 100))

        # Smoothing shifts the centre, and the interval must still hold the score.
        lows = np.minimum(bounds[0], self.means).tolist()
        highs = np.maximum(bounds[1], self.means).tolist()
        has_interval = self.has_images | (self.seed_variances > self.resolution**2)
        return [
            Interval(low, high, each.interval_kind) if is_known else None
            for each, low, high, is_known in zip(self.encoder_scores, lows, highs, has_interval, strict=True)
        ]

    @cached_property
    def beats_floor(self) -> np.ndarray:
        """Whether each encoder's interval, or without one its score, is better than the floor."""
        if self.floor is None:
            return np.ones(len(self.means), bool)
        bounds = [each[:2] if each else (mean, mean) for mean, each in zip(self.means, self.intervals, strict=True)]
        return (self.sign * np.array(bounds)).min(1) > self.sign * self.floor

    def gains(self, rows: Sequence[int] | np.ndarray, alpha: np.ndarray | float = ALPHA) -> Gains:
        """Estimate the gains of the encoders `rows` over every encoder.

        Seeds are independent between encoders, so their variances add. Test images are paired:

            V_images(a - b) = Var(a) + Var(b) - 2 Cov(a, b)

        Each Var includes the pseudo-count of Bonett and Price. Unless both encoders have outcomes, only seeds count.

        Args:
            rows: The indices of some encoders.
            alpha: The significance level, or an array (rows, 1) with one for each row.
        """

        def pair_sums(terms: np.ndarray) -> np.ndarray:
            return terms[rows, None] + terms

        values = self.sign * (self.means[rows, None] - self.means)
        if not self.has_intervals:
            unknown = np.full(values.shape, np.nan)
            return Gains(values, unknown, unknown)

        seed_variance = pair_sums(self.seed_variances)
        interaction_variance = pair_sums(self._interactions)
        is_paired = self.has_images[rows, None] & self.has_images
        image_variance = np.zeros_like(seed_variance)
        if self.group_count:
            covariances = self.image_covariances
            paired_variance = pair_sums(covariances.diagonal() + self._pseudo_counts) - 2 * covariances[rows]
            image_variance = np.where(is_paired, paired_variance.clip(0), 0)
        if self._perfect is not None:
            image_variance *= self._pair_inflations[rows]
        half_widths = interval_half_width(
            image_variance=image_variance,
            seed_variance=seed_variance,
            interaction_variance=interaction_variance,
            welch_denominator=pair_sums(self._welch_terms),
            effective_groups=self.effective_groups,
            alpha=alpha,
        )
        variances = np.maximum((image_variance - interaction_variance).clip(0) + seed_variance, image_variance)

        both_have_seeds = np.minimum(self.seed_counts[rows, None], self.seed_counts) > 1
        has_interval = is_paired | (both_have_seeds & (seed_variance > self.resolution**2))
        return Gains(values, np.where(has_interval, half_widths, np.nan), np.where(has_interval, variances, np.nan))

    def gains_over(self, reference: int) -> list[Gain]:
        """Return each encoder's gain over the one at the index `reference`."""
        if reference not in self._gains_over:
            gains = self.gains([reference])
            values = (0.0 - gains.values[0]).tolist()  # Negation would give -0.0 for a tie.
            half_widths = gains.half_widths[0].tolist()
            reference_kind = self.encoder_scores[reference].interval_kind
            self._gains_over[reference] = [
                Gain(value, self._gain_interval(value, half_width, each.interval_kind, reference_kind))
                for each, value, half_width in zip(self.encoder_scores, values, half_widths, strict=True)
            ]
        return self._gains_over[reference]

    def _gain_interval(self, gain: float, half_width: float, *kinds: IntervalKind) -> Interval | None:
        """Return gain ± half_width, cut to the range that a difference of percentages can take."""
        if math.isnan(half_width):
            return None
        limit = 100 if self.is_percent else math.inf
        low = max(gain - half_width, min(-limit, gain))
        high = min(gain + half_width, max(limit, gain))
        return Interval(low, high, min(kinds, key=WEAKEST_FIRST.index))

    def leader(self, among: Sequence[int]) -> int | None:
        """Return the encoder that beats the floor and is significantly better than every other of `among`, if any.

        This is an intersection-union test: all of its comparisons must pass, so their number needs no correction.
        There is no leader while any of them has one seed of a random task.
        """
        if len(among) < 2 or not self.has_intervals or np.isnan(self.means[list(among)]).any():
            return None
        best = max(among, key=lambda index: self.sign * self.means[index])
        if self.has_one_seed[list(among)].any() or not self.beats_floor[best]:
            return None
        gains = self.gains([best])
        is_significant = gains.values[0] > gains.half_widths[0]
        others = [index for index in among if index != best]
        return best if is_significant[others].all() else None
