# Mask R-CNN as Li et al. (arXiv 2111.11429) build it on a ViT: a 2-conv RPN, a 4-conv box head, and SyncBN.
sync_bn_cfg = dict(type="SyncBN")


def roi_extractor(size):
    return dict(
        type="SingleRoIExtractor",
        roi_layer=dict(type="RoIAlign", output_size=size, sampling_ratio=0),
        out_channels=256,
        featmap_strides=[4, 8, 16, 32],
    )


def matching(positive_iou, negative_iou, samples, positive_share, add_truth):
    return dict(
        assigner=dict(
            type="MaxIoUAssigner",
            pos_iou_thr=positive_iou,
            neg_iou_thr=negative_iou,
            min_pos_iou=negative_iou,
            match_low_quality=True,
        ),
        sampler=dict(type="RandomSampler", num=samples, pos_fraction=positive_share, add_gt_as_proposals=add_truth),
        pos_weight=-1,
    )


def proposals(before_nms):
    return dict(nms_pre=before_nms, max_per_img=1000, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0)


model = dict(
    type="MaskRCNN",
    data_preprocessor=dict(type="DetDataPreprocessor", mean="$mean", std="$std", bgr_to_rgb=True, pad_mask=True),
    backbone=dict(type="Ge2AEBackbone", encoder="$encoder", image_size="$image_size", window_size=14),
    neck=dict(type="FPN", in_channels="$pyramid_widths", out_channels=256, num_outs=5, norm_cfg=sync_bn_cfg),
    rpn_head=dict(
        type="RPNHead",
        in_channels=256,
        feat_channels=256,
        num_convs=2,
        anchor_generator=dict(type="AnchorGenerator", scales=[8], ratios=[0.5, 1.0, 2.0], strides=[4, 8, 16, 32, 64]),
        loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=True),
        loss_bbox=dict(type="L1Loss"),
    ),
    roi_head=dict(
        type="StandardRoIHead",
        bbox_roi_extractor=roi_extractor(7),
        bbox_head=dict(
            type="ConvFCBBoxHead",
            in_channels=256,
            num_shared_convs=4,
            conv_out_channels=256,
            num_shared_fcs=1,
            fc_out_channels=1024,
            num_classes="$num_classes",
            norm_cfg=sync_bn_cfg,
            loss_bbox=dict(type="L1Loss"),
        ),
        mask_roi_extractor=roi_extractor(14),
        mask_head=dict(
            type="FCNMaskHead",
            in_channels=256,
            num_convs=4,
            conv_out_channels=256,
            num_classes="$num_classes",
            norm_cfg=sync_bn_cfg,
        ),
    ),
    train_cfg=dict(
        rpn=dict(**matching(0.7, 0.3, 256, 0.5, add_truth=False), allowed_border=-1),
        rpn_proposal=proposals(2000),
        rcnn=dict(**matching(0.5, 0.5, 512, 0.25, add_truth=True), mask_size=28),
    ),
    test_cfg=dict(
        rpn=proposals(1000),
        rcnn=dict(score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100, mask_thr_binary=0.5),
    ),
)
del sync_bn_cfg
