_base_ = "../detection/mask-rcnn_quick.py"

protocol_name = "demo"
image_size = 64
model = dict(
    train_cfg=dict(rpn_proposal=dict(nms_pre=100, max_per_img=32), rcnn=dict(sampler=dict(num=16))),
    test_cfg=dict(rpn=dict(nms_pre=100, max_per_img=32), rcnn=dict(max_per_img=10)),
)

train_cfg = dict(max_epochs=1)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
