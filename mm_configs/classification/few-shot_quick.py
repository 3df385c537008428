# It keeps the centre crop, so that an encoder of 224 pixels gets the score that MIEB publishes.
_base_ = "few-shot_224px.py"

protocol_name = "quick"
image_size = "native"
