# Table B6, for CIFAR-10, CIFAR-100, iNaturalist 2018 and 2019, Flowers-102 and Stanford Cars.
# It is Table B2's ViT-B column, and the classes come from --data-root. Flowers gets two steps in an epoch.
_base_ = "finetune_vit-base_100e_in1k.py"
