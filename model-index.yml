# The shipped recipes. None has weights or results, since none has been run at the paper's scale.
Collections:
  - Name: Ge2-AE
    README: README.md
    Paper:
      Title: "The Devil is in the Frequency: Geminated Gestalt Autoencoder for Self-Supervised Visual Pre-Training"
  - Name: GFNet
    README: README.md
    Paper:
      Title: Global Filter Networks for Image Classification
Models:
  # pretrain
  - Name: ge2ae_own-images
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ge2ae_own-images.py
  - Name: ge2ae_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ge2ae_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: ge2ae_vit-huge_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ge2ae_vit-huge_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: ge2ae_vit-large_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ge2ae_vit-large_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: ge2ae_vit-micro_15e_cifar10
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ge2ae_vit-micro_15e_cifar10.py
    Metadata: {Training Data: CIFAR-10}
  - Name: ge2ae_vit-small_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ge2ae_vit-small_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: mae_vit-base_norm-pix_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/mae_vit-base_norm-pix_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: depth-12_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/depth-12_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: depth-1_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/depth-1_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: depth-4_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/depth-4_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: frequency-only_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ablations/frequency-only_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: lambda-0p2_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/lambda-0p2_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: lambda-1p0_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/lambda-1p0_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: lambda-2p0_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/lambda-2p0_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: mae_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ablations/mae_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: mask-50_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/mask-50_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: mask-60_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/mask-60_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: mask-70_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/mask-70_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: mask-80_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/mask-80_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: mask-90_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/sweeps/mask-90_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: no-constraints_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ablations/no-constraints_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: no-frequency-decoder_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ablations/no-frequency-decoder_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: no-pixel-decoder_vit-base_800e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/pretrain/ablations/no-pixel-decoder_vit-base_800e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  # classification
  - Name: attentive_224px
    In Collection: Ge2-AE
    Config: mm_configs/classification/attentive_224px.py
  - Name: attentive_quick
    In Collection: Ge2-AE
    Config: mm_configs/classification/attentive_quick.py
  - Name: attentive_smoke
    In Collection: Ge2-AE
    Config: mm_configs/classification/attentive_smoke.py
  - Name: retrieval_224px
    In Collection: Ge2-AE
    Config: mm_configs/retrieval/retrieval_224px.py
  - Name: retrieval_quick
    In Collection: Ge2-AE
    Config: mm_configs/retrieval/retrieval_quick.py
  - Name: retrieval_smoke
    In Collection: Ge2-AE
    Config: mm_configs/retrieval/retrieval_smoke.py
  - Name: clustering_mieb
    In Collection: Ge2-AE
    Config: mm_configs/clustering/clustering_mieb.py
  - Name: clustering_quick
    In Collection: Ge2-AE
    Config: mm_configs/clustering/clustering_quick.py
  - Name: clustering_smoke
    In Collection: Ge2-AE
    Config: mm_configs/clustering/clustering_smoke.py
  - Name: few-shot_224px
    In Collection: Ge2-AE
    Config: mm_configs/classification/few-shot_224px.py
  - Name: few-shot_quick
    In Collection: Ge2-AE
    Config: mm_configs/classification/few-shot_quick.py
  - Name: few-shot_smoke
    In Collection: Ge2-AE
    Config: mm_configs/classification/few-shot_smoke.py
  - Name: finetune_100e_fine-grained
    In Collection: Ge2-AE
    Config: mm_configs/classification/finetune_100e_fine-grained.py
    Metadata: {Training Data: [CIFAR-10, CIFAR-100, iNaturalist 2018, iNaturalist 2019, Flowers-102, Stanford Cars]}
  - Name: finetune_paper
    In Collection: Ge2-AE
    Config: mm_configs/classification/finetune_paper.py
  - Name: finetune_quick
    In Collection: Ge2-AE
    Config: mm_configs/classification/finetune_quick.py
  - Name: finetune_smoke
    In Collection: Ge2-AE
    Config: mm_configs/classification/finetune_smoke.py
  - Name: finetune_vit-base_100e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/classification/finetune_vit-base_100e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: finetune_vit-huge_50e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/classification/finetune_vit-huge_50e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: finetune_vit-large_50e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/classification/finetune_vit-large_50e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  - Name: knn_224px
    In Collection: Ge2-AE
    Config: mm_configs/classification/knn_224px.py
  - Name: knn_quick
    In Collection: Ge2-AE
    Config: mm_configs/classification/knn_quick.py
  - Name: knn_smoke
    In Collection: Ge2-AE
    Config: mm_configs/classification/knn_smoke.py
  - Name: linear_logistic_224px
    In Collection: Ge2-AE
    Config: mm_configs/classification/linear_logistic_224px.py
  - Name: linear_quick
    In Collection: Ge2-AE
    Config: mm_configs/classification/linear_quick.py
  - Name: linear_smoke
    In Collection: Ge2-AE
    Config: mm_configs/classification/linear_smoke.py
  - Name: linear_pinned
    In Collection: Ge2-AE
    Config: mm_configs/pinned/linear.py
  - Name: linear_vit-base_90e_in1k
    In Collection: Ge2-AE
    Config: mm_configs/classification/linear_vit-base_90e_in1k.py
    Metadata: {Training Data: ImageNet-1k}
  # multi-label
  - Name: multi-label_quick
    In Collection: Ge2-AE
    Config: mm_configs/multi-label/multi-label_quick.py
  - Name: multi-label_smoke
    In Collection: Ge2-AE
    Config: mm_configs/multi-label/multi-label_smoke.py
  # regression
  - Name: regression_quick
    In Collection: Ge2-AE
    Config: mm_configs/regression/regression_quick.py
  - Name: regression_smoke
    In Collection: Ge2-AE
    Config: mm_configs/regression/regression_smoke.py
  # detection
  - Name: faster-rcnn_paper
    In Collection: Ge2-AE
    Config: mm_configs/detection/faster-rcnn_paper.py
  - Name: faster-rcnn_quick
    In Collection: Ge2-AE
    Config: mm_configs/detection/faster-rcnn_quick.py
  - Name: faster-rcnn_smoke
    In Collection: Ge2-AE
    Config: mm_configs/detection/faster-rcnn_smoke.py
  - Name: frozen-det_quick
    In Collection: Ge2-AE
    Config: mm_configs/detection/frozen-det_quick.py
  - Name: frozen-det_smoke
    In Collection: Ge2-AE
    Config: mm_configs/detection/frozen-det_smoke.py
  - Name: mask-rcnn_paper
    In Collection: Ge2-AE
    Config: mm_configs/detection/mask-rcnn_paper.py
  - Name: mask-rcnn_quick
    In Collection: Ge2-AE
    Config: mm_configs/detection/mask-rcnn_quick.py
  - Name: mask-rcnn_smoke
    In Collection: Ge2-AE
    Config: mm_configs/detection/mask-rcnn_smoke.py
  - Name: mask-rcnn_vit-base_lsj-100e_coco
    In Collection: Ge2-AE
    Config: mm_configs/detection/mask-rcnn_vit-base_lsj-100e_coco.py
    Metadata: {Training Data: COCO}
  - Name: mask-rcnn_vit-base_simple-pyramid_lsj-100e_coco
    In Collection: Ge2-AE
    Config: mm_configs/detection/mask-rcnn_vit-base_simple-pyramid_lsj-100e_coco.py
    Metadata: {Training Data: COCO}
  - Name: mask-rcnn_vit-large_lsj-100e_coco
    In Collection: Ge2-AE
    Config: mm_configs/detection/mask-rcnn_vit-large_lsj-100e_coco.py
    Metadata: {Training Data: COCO}
  # segmentation
  - Name: linear-seg_224px
    In Collection: Ge2-AE
    Config: mm_configs/segmentation/linear-seg_224px.py
  - Name: linear-seg_quick
    In Collection: Ge2-AE
    Config: mm_configs/segmentation/linear-seg_quick.py
  - Name: linear-seg_smoke
    In Collection: Ge2-AE
    Config: mm_configs/segmentation/linear-seg_smoke.py
  - Name: upernet_multi-scale_160k_ade20k
    In Collection: Ge2-AE
    Config: mm_configs/segmentation/upernet_multi-scale_160k_ade20k.py
    Metadata: {Training Data: ADE20K}
  - Name: upernet_paper
    In Collection: Ge2-AE
    Config: mm_configs/segmentation/upernet_paper.py
  - Name: upernet_quick
    In Collection: Ge2-AE
    Config: mm_configs/segmentation/upernet_quick.py
  - Name: upernet_smoke
    In Collection: Ge2-AE
    Config: mm_configs/segmentation/upernet_smoke.py
  - Name: upernet_vit-base_160k_ade20k
    In Collection: Ge2-AE
    Config: mm_configs/segmentation/upernet_vit-base_160k_ade20k.py
    Metadata: {Training Data: ADE20K}
  - Name: upernet_vit-large_160k_ade20k
    In Collection: Ge2-AE
    Config: mm_configs/segmentation/upernet_vit-large_160k_ade20k.py
    Metadata: {Training Data: ADE20K}
  # GFNet
  - Name: finetune_384px_30e_in1k
    In Collection: GFNet
    Config: mm_configs/classification/gfnet/finetune_384px_30e_in1k.py
  - Name: supervised_gfnet-b_300e_in1k
    In Collection: GFNet
    Config: mm_configs/classification/gfnet/supervised_gfnet-b_300e_in1k.py
  - Name: supervised_gfnet-h-b_300e_in1k
    In Collection: GFNet
    Config: mm_configs/classification/gfnet/supervised_gfnet-h-b_300e_in1k.py
  - Name: supervised_gfnet-h-s_300e_in1k
    In Collection: GFNet
    Config: mm_configs/classification/gfnet/supervised_gfnet-h-s_300e_in1k.py
  - Name: supervised_gfnet-h-ti_300e_in1k
    In Collection: GFNet
    Config: mm_configs/classification/gfnet/supervised_gfnet-h-ti_300e_in1k.py
  - Name: supervised_gfnet-s_300e_in1k
    In Collection: GFNet
    Config: mm_configs/classification/gfnet/supervised_gfnet-s_300e_in1k.py
  - Name: supervised_gfnet-ti_300e_in1k
    In Collection: GFNet
    Config: mm_configs/classification/gfnet/supervised_gfnet-ti_300e_in1k.py
  - Name: supervised_gfnet-xs_300e_in1k
    In Collection: GFNet
    Config: mm_configs/classification/gfnet/supervised_gfnet-xs_300e_in1k.py
  - Name: transfer_1000e_flowers-cars
    In Collection: GFNet
    Config: mm_configs/classification/gfnet/transfer_1000e_flowers-cars.py
  - Name: transfer_200e_cifar
    In Collection: GFNet
    Config: mm_configs/classification/gfnet/transfer_200e_cifar.py
  - Name: semantic-fpn_80k_ade20k
    In Collection: GFNet
    Config: mm_configs/segmentation/semantic-fpn_80k_ade20k.py
  - Name: semantic-fpn_quick
    In Collection: GFNet
    Config: mm_configs/segmentation/semantic-fpn_quick.py
  - Name: semantic-fpn_smoke
    In Collection: GFNet
    Config: mm_configs/segmentation/semantic-fpn_smoke.py
