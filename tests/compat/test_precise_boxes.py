from ge2ae.compat.precise_boxes import keep_boxes_in_fp32

import torch
from mmdet.models import RPNHead, SingleRoIExtractor
from mmengine import ConfigDict
from mmengine.registry import DefaultScope


def test_rois_are_rounded_under_bf16_until_repaired():
    extractor, seen = SingleRoIExtractor({"type": "RoIAlign", "output_size": 2}, 1, [4]), []
    extractor.roi_layers[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1].float()))
    features, rois = (torch.zeros(1, 1, 4, 4).bfloat16(),), torch.tensor([[0, 901.9, 602.1, 914.1, 613.9]])
    extractor(features, rois)
    keep_boxes_in_fp32(extractor)
    extractor(features, rois)
    assert [torch.equal(found, rois) for found in seen] == [False, True]


def test_proposals_are_rounded_under_bf16_until_repaired():
    with DefaultScope.overwrite_default_scope("mmdet"):
        head = RPNHead(
            1,
            feat_channels=1,
            anchor_generator={"type": "AnchorGenerator", "scales": [3], "ratios": [1], "strides": [4]},
        )
    settings = ConfigDict(nms_pre=9, max_per_img=9, nms={"type": "nms", "iou_threshold": 0.7}, min_bbox_size=0)

    def proposal_type():
        with torch.autocast("cpu", dtype=torch.bfloat16):
            outputs = head((torch.randn(1, 1, 3, 3),))
            return head.predict_by_feat(*outputs, batch_img_metas=[{"img_shape": (12, 12)}], cfg=settings)[
                0
            ].bboxes.dtype

    assert proposal_type() == torch.bfloat16
    keep_boxes_in_fp32(head)
    assert proposal_type() == torch.float32
