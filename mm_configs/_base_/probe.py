# A head fitted in one go to frozen features of the training images, seen as in evaluation.
_base_ = "classification.py"

model = dict(backbone=dict(output="pooled", frozen=True), head=dict(num_classes="$num_classes"))
val_cfg = dict(
    type="Ge2AEProbeLoop",
    fit_dataloader={**_base_.val_dataloader, "dataset": {**_base_.val_dataloader.dataset, "split": "train"}},
)
