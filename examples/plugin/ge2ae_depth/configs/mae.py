# mmpretrain's MAE, on the crops and the schedule that `ge2ae pretrain` gives Ge²-AE.
ge2ae_base = "pretrain/ge2ae_own-images.py"

# `--arch` and `--patch-size` set these two, and the placeholders below follow.
vit = dict(arch="base", patch_size=16)

model = dict(
    _delete_=True,
    type="MAE",
    data_preprocessor=dict(type="Ge2AECropPreprocessor", mean="$mean", std="$std"),
    backbone=dict(
        type="MAEViT",
        arch=dict(embed_dims="$width", num_layers="$depth", num_heads="$heads", feedforward_channels="$mlp_width"),
        img_size="$image_size",
        patch_size="$patch_size",
        mask_ratio=0.75,
    ),
    neck=dict(
        type="MAEPretrainDecoder",
        num_patches="$num_patches",
        patch_size="$patch_size",
        embed_dim="$width",
        decoder_embed_dim=512,
        decoder_depth=8,
        decoder_num_heads=16,
    ),
    head=dict(
        type="MAEPretrainHead",
        norm_pix=True,
        patch_size="$patch_size",
        loss=dict(type="PixelReconstructionLoss", criterion="L2"),
    ),
    init_cfg=[
        dict(type="Xavier", layer="Linear", distribution="uniform"),
        dict(type="Constant", layer="LayerNorm", val=1.0, bias=0.0),
    ],
)
