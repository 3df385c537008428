# MIEB's protocol, with every encoder at the same input size.
_base_ = "few-shot_quick.py"

protocol_name = "224px"
image_size = 224
