"""Scoring an encoder: frozen features, the probes that are fitted to them, cross-validation and metrics.

A probe is a *head*, which predicts from frozen features, and a *loop*, which mmengine runs in place of validation.
The loop encodes the training images, fits the head, and hands its predictions to the evaluator.

| Task | Head | Loop | The head sees |
|---|---|---|---|
| `knn` | `heads.Ge2AEKNNHead` | `probe.Ge2AEProbeLoop` | Embeddings (B, C) |
| `linear` | `heads.Ge2AELogisticHead` | `probe.Ge2AEProbeLoop` | Embeddings (B, C) |
| `few-shot` | `heads.Ge2AEFewShotHead` | `probe.Ge2AEProbeLoop` | Embeddings (B, C) |
| `multi-label` | `multi_label.Ge2AEMultiLabelHead` | `probe.Ge2AEProbeLoop` | Embeddings (B, C) |
| `regression` | `regression.Ge2AERidgeHead` | `probe.Ge2AEProbeLoop` | Embeddings (B, C) |
| `attentive` | `attentive.Ge2AEAttentiveHead` | `attentive.Ge2AEAttentiveLoop` | Tokens (B, N, C) |
| `linear-seg` | `linear_seg.Ge2AEPatchHead` | `linear_seg.Ge2AEPatchLoop` | Maps (B, C, H, W) |
| `frozen-det` | `box_head.Ge2AEBoxHead` | `frozen_det.Ge2AEBoxLoop` | Maps (B, C, H, W) |

Start reading at `probe.FrozenLoop.run`. To add a classifier on embeddings, subclass `heads.ProbeHead`, and for
any other target, `heads.EmbeddingHead`.

The probes share these modules:

- `features` runs the frozen encoder, in the precision that `precision` chooses.
- `frozen_pass` has that pass's arithmetic, with `cpu_kernels` and `fusion` on a CPU.
- `gathering` collects the ranks' embeddings on the host.
- `feature_cache` keeps embeddings between runs, by the `image_keys` of each image's content.
- `layers` reads several layers of the encoder in one pass, and chooses the best.
- `token_cache` keeps tokens and patches within a process.
- `cross_validation` finds each image's group and fold, and joins the predictions of the folds.
- `penalised` chooses the penalty of the heads for several labels and for numbers.
- `metrics` scores a classifier.

Two modules are no probes. `online` evaluates the encoder during pre-training, and `multi_scale` validates a
segmenter on several scales and flips.
"""
