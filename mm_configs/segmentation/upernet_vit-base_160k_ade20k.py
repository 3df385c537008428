# Table B5. What it leaves open follows mmseg's MAE config. The paper's text says 100 epochs.
_base_ = ["../_base_/runtime.py", "../_base_/training.py", "../_base_/evaluation.py"]

task = "upernet"
protocol_name = "paper"
default_scope = "mmseg"
image_size = 512

head = dict(num_classes="$num_classes", norm_cfg=dict(type="SyncBN"), dropout_ratio=0.1, align_corners=False)
model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="SegDataPreProcessor", mean="$mean", std="$std", bgr_to_rgb=True, size="$square"),
    backbone=dict(
        type="Ge2AEBackbone",
        encoder="$encoder",
        image_size="$image_size",
        taps=(1 / 3, 1 / 2, 2 / 3, 1),  # Blocks 3, 5, 7 and 11 of 12.
        relative_bias="per_block",
        norm_cfg=dict(type="SyncBN"),
        drop_path=0.1,
    ),
    decode_head=dict(type="UPerHead", in_channels="$pyramid_widths", in_index=[0, 1, 2, 3], channels=768, **head),
    auxiliary_head=dict(
        type="FCNHead",
        in_channels="$stride16_width",
        in_index=2,
        channels=256,
        num_convs=1,
        concat_input=False,
        loss_decode=dict(type="CrossEntropyLoss", loss_weight=0.4),
        **head,
    ),
    test_cfg=dict(mode="slide", crop_size="$square", stride="$slide_stride"),
)
del head

effective_batch_size = 16
min_batch_norm_images = 2  # UPerHead pools to a single pixel.
train_dataloader = dict(
    batch_size=2,
    sampler=dict(endless=True),
    dataset=dict(
        pipeline=[
            dict(type="Ge2AELoadImage"),
            dict(type="Ge2AELoadMask"),
            dict(type="RandomResize", scale="$short_side_bounds", ratio_range=(0.5, 2.0), keep_ratio=True),
            dict(type="RandomCrop", crop_size="$square", cat_max_ratio=0.75),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PhotoMetricDistortion"),
            dict(type="PackSegInputs"),
        ]
    ),
)
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        pipeline=[
            dict(type="Ge2AELoadImage"),
            dict(type="Resize", scale="$short_side_bounds", keep_ratio=True),
            dict(type="Ge2AELoadMask"),  # After the resize, so that scoring is at the mask's own size.
            dict(type="PackSegInputs"),
        ]
    ),
)
val_evaluator = dict(type="IoUMetric", iou_metrics=["mIoU"])

train_cfg = dict(type="IterBasedTrainLoop", max_iters=160_000, val_interval=16_000)
# The table repeats BEiT's 1e-3, at which no public MAE recipe runs. This is mmseg's rate, which has a published result.
optim_wrapper = dict(optimizer=dict(lr=1e-4), paramwise_cfg=dict(layer_decay=0.65))
auto_scale_lr = dict(base_batch_size=16)
param_scheduler = dict(warmup=1500 / 160_000, decay="linear")

default_hooks = dict(checkpoint=dict(by_epoch=False, interval=2000))
log_processor = dict(by_epoch=False)
