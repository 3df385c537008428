_base_ = "../../detection/mask-rcnn_quick.py"

protocol_name = "demo"
image_size = 32
model = dict(
    roi_head=dict(mask_head=dict(num_convs=1, conv_out_channels=16)),
    train_cfg=dict(rpn_proposal=dict(nms_pre=32, max_per_img=8), rcnn=dict(sampler=dict(num=8))),
    test_cfg=dict(rpn=dict(nms_pre=32, max_per_img=8), rcnn=dict(max_per_img=4)),
)
del _base_.train_dataloader.dataset.pipeline[2:6]  # No augmentation: the run is too short to gain from it.

effective_batch_size = 8
train_dataloader = dict(batch_size=8)
train_cfg = dict(max_epochs=1)
optim_wrapper = dict(optimizer=dict(lr=1e-3), paramwise_cfg=dict(layer_decay=0.5))
