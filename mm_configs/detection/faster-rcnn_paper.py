# Mask R-CNN's recipe without its mask branch.
_base_ = "mask-rcnn_paper.py"

task = "faster-rcnn"
model = dict(
    type="FasterRCNN",
    data_preprocessor=dict(pad_mask=False),
    roi_head=dict(mask_roi_extractor=None, mask_head=None),
)
_base_.train_dataloader.dataset.pipeline[1].with_mask = False
val_evaluator = dict(metric=["bbox"])
