# Past 1,024 training images of 256 patches, each gives a share of its patches, so the fit takes no longer.
_base_ = "linear-seg_224px.py"

protocol_name = "quick"
# A CNN's last map is coarser than a ViT's, so its map at stride 16 is read too.
model = dict(backbone=dict(output="late_maps"), decode_head=dict(max_patches=2**18))
