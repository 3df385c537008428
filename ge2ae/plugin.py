"""Importing this module repairs the stack and registers all of ge2ae. It is the target of `custom_imports`."""

from ge2ae.compat.autocast import Ge2AEBF16OptimWrapper
from ge2ae.compat.coco_metric import Ge2AECocoMetric

import mmpretrain.registry
from mmengine import registry

from ge2ae.data.pipeline.dataset import Ge2AEDataset, Ge2AELoadImage, Ge2AELoadMask, Ge2AEPreprocess, Ge2AEResize
from ge2ae.data.pipeline.random_crop import Ge2AECropPreprocessor, Ge2AELoadRandomCrop
from ge2ae.encoders.backbone import Ge2AEBackbone, build_vit
from ge2ae.engine.hooks.checkpoint import Ge2AECheckpointHook
from ge2ae.engine.optim import Ge2AEOptimWrapperConstructor, Ge2AEWarmupDecayLR
from ge2ae.engine.sampler import Ge2AEWholeBatchSampler
from ge2ae.engine.wandb_backend import Ge2AEWandbBackend
from ge2ae.evaluation.attentive import Ge2AEAttentiveHead, Ge2AEAttentiveLoop
from ge2ae.evaluation.box_head import Ge2AEBoxHead
from ge2ae.evaluation.clustering import Ge2AEClusteringLoop, Ge2AEKMeansHead, Ge2AENMI
from ge2ae.evaluation.frozen_det import Ge2AEBoxLoop
from ge2ae.evaluation.heads import Ge2AEFewShotHead, Ge2AEKNNHead, Ge2AELogisticHead
from ge2ae.evaluation.linear_seg import Ge2AEPatchHead, Ge2AEPatchLoop
from ge2ae.evaluation.metrics import Ge2AEAccuracy
from ge2ae.evaluation.multi_label import Ge2AEMeanAP, Ge2AEMultiLabelHead
from ge2ae.evaluation.multi_scale import Ge2AEMultiScaleLoop
from ge2ae.evaluation.probe import Ge2AEProbeLoop
from ge2ae.evaluation.regression import Ge2AERegressionMetric, Ge2AERidgeHead
from ge2ae.evaluation.retrieval import Ge2AERetrievalHead, Ge2AERetrievalLoop, Ge2AERetrievalMetric
from ge2ae.models.balanced_loss import Ge2AEBalancedLoss
from ge2ae.models.ge2ae import Ge2AE
from ge2ae.models.gfnet_backbone import GFNetBackbone
from ge2ae.models.losses import FocalFrequencyLoss
from ge2ae.models.pyramid import Ge2AESimpleFPN

# mmdet, mmseg and mmpretrain all fall back on mmengine's registries.
# Stored configs and model files hold the registry names, so they never change.
for _registry, _classes in (
    (mmpretrain.registry.MODELS, [Ge2AE, FocalFrequencyLoss, Ge2AEBalancedLoss]),
    (mmpretrain.registry.MODELS, [Ge2AEKNNHead, Ge2AELogisticHead, Ge2AEFewShotHead, Ge2AEAttentiveHead]),
    (mmpretrain.registry.MODELS, [Ge2AEMultiLabelHead, Ge2AERidgeHead, Ge2AEKMeansHead]),
    (mmpretrain.registry.MODELS, [Ge2AERetrievalHead]),
    (registry.MODELS, [Ge2AEBackbone, Ge2AESimpleFPN, Ge2AEPatchHead, Ge2AEBoxHead, Ge2AECropPreprocessor]),
    (registry.DATASETS, [Ge2AEDataset]),
    (registry.DATA_SAMPLERS, [Ge2AEWholeBatchSampler]),
    (registry.TRANSFORMS, [Ge2AELoadImage, Ge2AELoadMask, Ge2AELoadRandomCrop, Ge2AEPreprocess, Ge2AEResize]),
    (registry.METRICS, [Ge2AEAccuracy, Ge2AECocoMetric]),
    (registry.METRICS, [Ge2AEMeanAP, Ge2AERegressionMetric, Ge2AENMI, Ge2AERetrievalMetric]),
    (registry.HOOKS, [Ge2AECheckpointHook]),
    (registry.VISBACKENDS, [Ge2AEWandbBackend]),
    (registry.LOOPS, [Ge2AEProbeLoop, Ge2AEAttentiveLoop, Ge2AEPatchLoop, Ge2AEBoxLoop, Ge2AEMultiScaleLoop]),
    (registry.LOOPS, [Ge2AEClusteringLoop, Ge2AERetrievalLoop]),
    (registry.OPTIM_WRAPPERS, [Ge2AEBF16OptimWrapper]),
    (registry.OPTIM_WRAPPER_CONSTRUCTORS, [Ge2AEOptimWrapperConstructor]),
    (registry.PARAM_SCHEDULERS, [Ge2AEWarmupDecayLR]),
):
    for _class in _classes:
        _registry.register_module(module=_class)

mmpretrain.registry.MODELS.register_module("Ge2AEViT", module=build_vit)
mmpretrain.registry.MODELS.register_module("GFNet", module=GFNetBackbone)
