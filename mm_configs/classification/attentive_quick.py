# It sees the images as the quick knn and linear tasks do, so the three share one pass.
_base_ = "attentive_224px.py"

protocol_name = "quick"
image_size = "native"
eval_crop_ratio = 1
model = dict(head=dict(num_queries=16, epochs=10, batch_size=128))
