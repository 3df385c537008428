# Scores on six scales and their flips. `ge2ae test` takes any checkpoint of Table B5 with it.
_base_ = "upernet_paper.py"

protocol_name = "paper, multi-scale"
val_cfg = dict(type="Ge2AEMultiScaleLoop")
val_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="Ge2AELoadImage"),
            dict(
                type="TestTimeAug",
                transforms=[
                    [dict(type="Resize", scale=(4 * side, side), keep_ratio=True) for side in range(256, 897, 128)],
                    [dict(type="RandomFlip", prob=prob) for prob in (0.0, 1.0)],
                    [dict(type="Ge2AELoadMask")],
                    [dict(type="PackSegInputs")],
                ],
            ),
        ]
    )
)
