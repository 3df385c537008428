"""Records the operations of a module's forward pass, and finds the layer that its output comes from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ge2ae.encoders.importers.module_code import describe_tensor

#: Widths of features are multiples of this, and counts of classes seldom are.
FEATURE_MULTIPLE = 16
#: A classifier has fewer outputs than inputs, unless it has ImageNet's count of classes or more.
MANY_CLASSES = 1000
#: From this width on, a layer named `classifier` may be a projection that was put in its place.
FEW_CLASSES = 32
#: The words by which an author says that a layer gives features.
FEATURE_WORDS = ("proj", "embed", "neck", "feat")
SOFTMAX = {"_softmax", "_log_softmax"}
RESHAPING = {
    "view",
    "_unsafe_view",
    "squeeze",
    "unsqueeze",
    "permute",
    "transpose",
    "t",
    "select",
    "slice",
    "as_strided",
}
POOLING = {
    "mean",
    "sum",
    "amax",
    "_adaptive_avg_pool2d",
    "avg_pool2d",
    "adaptive_max_pool2d",
    "max_pool2d_with_indices",
}
#: What may follow a classifier. An activation or a norm shows that a layer gives features.
AFTER_LOGITS = {*SOFTMAX, *RESHAPING, *POOLING, "clone", "detach", "alias", "_to_copy", "sigmoid", "add", "mul", "div"}


@dataclass(frozen=True, eq=False)
class Step:
    """An operation on what comes from the images.

    Attributes:
        operator: Its name in ATen.
        inputs: The steps whose results it takes.
        weight: The name of its weight, if it is a linear layer or a 1×1 convolution.
        shape: That layer's counts of outputs and of inputs.
    """

    operator: str
    inputs: tuple["Step", ...] = ()
    weight: str | None = None
    shape: tuple[int, int] = (0, 0)


class Trace(TorchDispatchMode):
    """Records the operations and how they are wired. Unlike their results, these are the same on every machine.

    Args:
        images: The module's input.
        module: The module.
        digits: If given, numbers keep only so many digits, since they may have been computed from the images.
    """

    def __init__(self, images: Tensor, module: nn.Module, digits: int | None = None) -> None:
        super().__init__()
        self.digits = digits
        self.steps: list[object] = []
        #: The name of each tensor by its id. The tensor is held, so that no other gets that id.
        self.tensors: dict[int, tuple[str, Tensor]] = {}
        #: The last step that wrote each tensor which depends on the images, by its id.
        self.origins = {id(images): Step("images")}
        stored = module.state_dict(keep_vars=True)
        self._layers = {each.data_ptr(): name.removesuffix(".weight") for name, each in stored.items()}
        self._number([images, *stored.values()])

    def __torch_dispatch__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        self.steps.append([str(func), self.names([args, kwargs])])
        result = func(*args, **kwargs or {})
        self._number(result)
        operands = _tensors([args, kwargs])
        if any(id(each) in self.origins for each in operands):
            step = self._step(str(func).split(".")[1].rstrip("_"), operands)
            self.origins |= {id(each): step for each in _tensors(result)}
        return result

    def names(self, values: object) -> list[str]:
        return [self._name(each) for each in tree_leaves(values)]

    def _name(self, value: object) -> str:
        if isinstance(value, float) and self.digits:
            return f"{value:.{self.digits}g}"
        if not isinstance(value, Tensor):
            return repr(value) if isinstance(value, int | float | str) else type(value).__name__
        if id(value) in self.tensors:
            return self.tensors[id(value)][0]
        # Stored files hold the fingerprint of a trace without `digits`, and so without directions.
        summary = describe_tensor(value, self.digits) if self.digits else describe_tensor(value, with_direction=False)
        return f"constant {list(value.shape)} {summary}"

    def _number(self, values: object) -> None:
        for each in _tensors(values):
            self.tensors.setdefault(id(each), (f"tensor {len(self.tensors)}", each))

    def _step(self, operator: str, operands: list[Tensor]) -> Step:
        inputs = tuple(self.origins[id(each)] for each in operands if id(each) in self.origins)
        weights = [each for each in operands if id(each) not in self.origins and each.ndim > 1]
        if weights and operator in ("addmm", "mm"):
            matrix = weights[-1].T
        elif weights and operator == "convolution" and weights[0][0, 0].numel() == 1:
            matrix = weights[0]
        else:
            return Step(operator, inputs)
        name = self._layers.get(matrix.data_ptr(), "linear")
        return Step(operator, inputs, name, (matrix.shape[0], matrix.shape[1]))


def _tensors(values: object) -> list[Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def find_classifier(step: Step, width: int, after: frozenset[str] = frozenset()) -> str | None:
    """Name the layer that a step's result comes from, if that looks like a classifier.

    Args:
        step: The step that gives a module's output.
        width: The channels of that output.
        after: The operators between this step and the output.
    """
    if step.weight:
        is_classifier = step.shape[0] == width and _gives_logits(step, after)
        return f"the layer {step.weight!r}" if is_classifier else None
    if step.operator not in {*AFTER_LOGITS, "relu"} or (len(step.inputs) > 1 and step.operator != "add"):
        return None
    names = []
    for each in step.inputs:  # A sum of two heads, as DeiT's, is a classifier, and a residual block is none.
        name = find_classifier(each, width, after | {step.operator})
        if name is None:
            return None
        names.append(name)
    return " and ".join(dict.fromkeys(names))


def _gives_logits(layer: Step, after: frozenset[str]) -> bool:
    outputs, inputs = layer.shape
    if after & SOFTMAX:
        return True
    own_name = next((word for word in reversed(str(layer.weight).lower().split(".")) if not word.isdigit()), "")
    if "classif" in own_name and outputs < min(inputs, FEW_CLASSES):
        return True
    if outputs % FEATURE_MULTIPLE == 0 or any(word in own_name for word in FEATURE_WORDS):
        return False
    return outputs >= MANY_CLASSES or (outputs < inputs and "relu" not in after)  # SqueezeNet's ends in a ReLU.
