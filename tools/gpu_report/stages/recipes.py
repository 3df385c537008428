"""A few optimiser steps of each of the paper's recipes, with their rate and their peak memory."""

import json

from tools.gpu_report.stage import SCRIPTS, Stage

TITLES = {"pretrain": "Pre-training", "mask-rcnn": "Mask R-CNN", "upernet": "UperNet", "finetune": "Fine-tuning"}


def run(stage: Stage) -> None:
    stage.result.cautions.append("The images are synthetic.")
    size = ["--small"] if stage.is_small else []
    for done, (name, title) in enumerate(TITLES.items()):
        path = stage.fresh_file(f"{name}.json")
        # Each may take half as much again as an even share, so one that hangs still leaves time for the others.
        share = min(1.5 / (len(TITLES) - done), 1)
        ending = stage.python(name, "-m", f"{SCRIPTS}.recipe", name, path, *size, share=share)
        if ending.status != 0:
            stage.add_fault(title, ending)
            continue
        found = json.loads(path.read_text())
        memory = "of GPU memory in tensors" if stage.gpu_memory else "of main memory"
        stage.add(
            title,
            "passed",
            f"ViT-{found['arch']} at {found['image_size']:,} px in {found['hardware']['precision']}, with "
            f"{found['steps']} steps of {found['effective_batch_size']:,} images in batches of {found['batch_size']}: "
            f"{found['images_per_second']:,.1f} images a second, and at most {found['peak_gb']:.1f} GB {memory}.",
            ending.log,
        )
