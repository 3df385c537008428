_base_ = "mask-rcnn_vit-base_lsj-100e_coco.py"

model = dict(backbone=dict(drop_path=0.3, checkpointing=True))
train_dataloader = dict(batch_size=1)
