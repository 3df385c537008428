_base_ = "knn_224px.py"

protocol_name = "quick"
image_size = "native"
eval_crop_ratio = 1
