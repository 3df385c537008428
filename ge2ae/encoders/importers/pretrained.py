"""Opens an `hf:` or a `timm:` source: finds its files at one commit, and merges its adapter into its base."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch

from ge2ae.encoders import preprocessing, projection
from ge2ae.encoders.importers import huggingface, timm_models
from ge2ae.encoders.importers.adapted_models import merge_into_timm
from ge2ae.encoders.importers.adapters import Adapter, contains_update
from ge2ae.encoders.importers.model_files import CONFIG, WEIGHTS, ModelFiles
from ge2ae.encoders.spec import HF, TIMM, TIMM_FOLDER, TIMM_HUB, EncoderOptions, EncoderSpec, as_pretrained
from ge2ae.encoders.stored import StoredEncoder
from ge2ae.models.architecture import TransformersArchitecture, ViTArchitecture
from ge2ae.utils import hub
from ge2ae.utils.errors import CheckpointError, ConfigError, UserError, format_list
from ge2ae.utils.logging import warn

#: A model's files, or its name in timm's registry.
Model = ModelFiles | str


def read(source: str, options: EncoderOptions) -> StoredEncoder:
    """Import the model that an `hf:` or a `timm:` source names."""
    own = _located(source, options.subfolder)
    is_plain = isinstance(own, str) or (options.adapter is False and _has_model(own))
    adapter = Adapter.read(own) if isinstance(own, ModelFiles) and not is_plain else None
    if adapter is None and options.base:
        raise ConfigError(f"{source} has no adapter, and so no base. Give it to its own encoder, as NAME.base=VALUE.")
    if isinstance(own, ModelFiles) and adapter:
        encoder = _adapted(own, adapter, options)
    else:
        _check_no_adapter_within(own, options)
        encoder = _imported(own, options)
    if encoder.left_out and (adapter or isinstance(encoder.architecture, TransformersArchitecture)):
        warn(f"Left out of {source}: {format_list(encoder.left_out, 10)}.")
    return encoder


def read_untrained(source: str) -> StoredEncoder:
    """Build the model that a `timm:` source names, without downloading its weights."""
    if not source.startswith((TIMM_HUB, TIMM_FOLDER)):
        return _from_timm(source.removeprefix(TIMM).partition("@")[0], pretrained=False)
    files = ModelFiles.open(source.removeprefix(TIMM_HUB).removeprefix(TIMM_FOLDER))
    encoder = _from_timm_files(files, pretrained=False)
    return _with_provenance(encoder, revision=files.commit)


def _located(source: str, subfolder: str | None) -> Model:
    for prefix in (HF, TIMM_HUB, TIMM_FOLDER):
        if source.startswith(prefix):
            return ModelFiles.open(source.removeprefix(prefix), subfolder)
    if subfolder:
        raise ConfigError(f"{source} has no subfolders. Give that option as NAME.subfolder=VALUE.")
    return source.removeprefix(TIMM)


def _check_no_adapter_within(own: Model, options: EncoderOptions) -> None:
    """Refuse a model with adapters in its subfolders, where `peft` saves all that have names."""
    if isinstance(own, ModelFiles) and options.adapter is not False and (found := own.adapter_folders()):
        raise CheckpointError(
            f"{own} holds a model, and adapters in {format_list(found)}. For an adapted model, add --encoder-option "
            f"subfolder={Path(own.subfolder, found[0])}. For the model as it is, add --encoder-option adapter=false."
        )


def _adapted(own: ModelFiles, adapter: Adapter, options: EncoderOptions) -> StoredEncoder:
    """Import an adapter, merged into the base that the user names, or that lies beside it, or that it names."""

    def merged_into(base: Model, has_update: bool = False) -> StoredEncoder:
        encoder = _imported(base, options, None if has_update or options.adapter is False else adapter, own)
        licence = own.licence() or encoder.provenance.licence
        name = str(base) if isinstance(base, ModelFiles) else _timm_source(base, encoder.provenance.revision)
        is_elsewhere = base not in own.with_enclosing
        return _with_provenance(encoder, revision=own.commit, base=name if is_elsewhere else None, licence=licence)

    if options.base:
        return merged_into(_located_base(options.base))
    holder = next(filter(_has_model, [own] if own.is_checkpoint else own.with_enclosing), None)
    if holder and options.adapter:
        return merged_into(holder)
    try:
        named = _named_base(own, adapter)
        # People also save the merged model beside its adapter.
        is_base = holder == own and (named == own or not _is_nearer_to_merged(own, named, adapter, options))
    except UserError:
        if holder is None:
            raise
        return merged_into(holder, options.adapter is None and _is_merged_already(holder, own, adapter, options))
    return merged_into(own if is_base else named)


def _has_model(files: ModelFiles) -> bool:
    return bool(files.find(CONFIG) and files.find(*WEIGHTS))


def _is_nearer_to_merged(beside: ModelFiles, named: Model, adapter: Adapter, options: EncoderOptions) -> bool:
    """Tell whether the weights beside an adapter are nearer to its base with it merged in than to that base."""
    theirs = _imported(beside, options).tensors
    plain = _imported(named, options, own=beside).tensors
    if {name: each.shape for name, each in theirs.items()} != {name: each.shape for name, each in plain.items()}:
        return False

    def distance(tensors: Any) -> float:
        return sum(torch.dist(each.float(), tensors[name].float()).item() ** 2 for name, each in theirs.items())

    return distance(plain) > 0 and distance(_imported(named, options, adapter, beside).tensors) < distance(plain)


def _is_merged_already(holder: ModelFiles, own: ModelFiles, adapter: Adapter, options: EncoderOptions) -> bool:
    """Tell from a model's own weights whether an adapter is merged into them, and refuse if they do not show it."""
    answer = None
    if lora := adapter.additive_part():
        answer = contains_update(
            _imported(holder, options, own=own).tensors, _imported(holder, options, lora, own).tensors
        )
    if answer is None:
        raise CheckpointError(
            f"The model in {holder} may be the base of its adapter or the merged model, and the base that the adapter "
            "names cannot be opened. If it is the base, add --encoder-option adapter=true. If it is merged already, "
            "add --encoder-option adapter=false."
        )
    return answer


def _named_base(own: ModelFiles, adapter: Adapter) -> Model:
    """Find the base that an adapter's config names. A relative path is from where the training was started."""
    name = str(adapter.settings.get("base_model_name_or_path") or "")
    starts = [Path(), *([own.folder, *own.folder.parents] if own.folder else [])]
    folder = next((start / name for start in starts if name and (start / name / CONFIG).is_file()), None)
    if folder:
        return ModelFiles(folder.resolve())
    cause = "It does not name its base."
    if name:
        revision = adapter.settings.get("revision")
        try:
            return _located_base(f"{name}@{revision}" if revision else name)
        except UserError as error:
            cause = f"Its base {name} cannot be opened. {error}"
    raise CheckpointError(
        f"{own} holds an adapter. {cause} If the base is elsewhere, add --encoder-option base=hf:FOLDER, "
        "base=hf:ORG/NAME or base=timm:NAME."
    )


def _located_base(name: str) -> Model:
    spec = EncoderSpec.parse(as_pretrained(name)).absolute()
    return _located(spec.source, spec.options.subfolder)


def _imported(
    model: Model, options: EncoderOptions, adapter: Adapter | None = None, own: ModelFiles | None = None
) -> StoredEncoder:
    """Import a model by its library. `own` are the files of an adapter, whose processor and classes come first."""
    if isinstance(model, str):
        return _from_registry(model, adapter)
    model.needed(CONFIG)
    config = model.settings(CONFIG) or {}
    if "architecture" in config and config.get("model_type") in (None, "timm_wrapper"):
        if model.find(*WEIGHTS) is None:
            model.check_reached()
        encoder = _from_timm_files(model, adapter)
    else:
        encoder = huggingface.read(model, options, adapter, own)
    if config.get(projection.EXPORTED_KEY):
        encoder = projection.with_exported(encoder, model.find(projection.EXPORTED_NAME))
    return _with_provenance(encoder, revision=model.commit)


def _from_registry(name: str, adapter: Adapter | None) -> StoredEncoder:
    """Import `NAME[@REVISION]` of timm's registry, with the weights of one commit."""
    name, _, revision = name.partition("@")
    published = _published(name)
    repository = published.hf_hub_id if published and not published.file else None
    if not repository:
        if revision:
            raise ConfigError(f"timm has no weights of {name} on the Hub, so it has no revisions. Give {TIMM}{name}.")
        return _from_timm(name, adapter)
    files = _weight_files(published.hf_hub_filename or "pytorch_model.bin")
    snapshot = hub.resolve(f"{repository.partition('@')[0]}@{revision}" if revision else repository, files)
    if snapshot is None:
        raise CheckpointError(f"{TIMM}{name} cannot be loaded, since {repository} has no {files[0]}.")
    return _with_provenance(_from_timm(name, adapter, hub_id=str(snapshot)), revision=snapshot.revision)


def _published(name: str) -> Any:
    """Return what timm's registry says of a model's weights, or `None`."""
    try:
        return timm.models.get_pretrained_cfg(timm.models.get_deprecated_models().get(name, name))
    except RuntimeError:  # timm reports an unknown tag itself, when it is asked for the model.
        return None


def _weight_files(file: str) -> Sequence[str]:
    """List the files that timm tries for the one that its registry names."""
    return [file.replace("pytorch_model.bin", "model.bin").replace(".bin", ".safetensors"), file]


def _from_timm(name: str, adapter: Adapter | None = None, **creation: Any) -> StoredEncoder:
    model = timm_models.create(name, **creation)
    left_out = merge_into_timm(adapter, model, TIMM + name) if adapter else ()
    encoder = timm_models.from_model(model, name, TIMM + name).under_licence(model.pretrained_cfg.get("license"))
    return replace(encoder, left_out=(*encoder.left_out, *left_out))


def _from_timm_files(files: ModelFiles, adapter: Adapter | None = None, pretrained: bool = True) -> StoredEncoder:
    # timm knows no subfolders on the Hub, but reads one from the cache.
    name = f"local-dir:{files.needed(CONFIG).parent}" if files.folder or files.subfolder else f"hf-hub:{files.root}"
    encoder = _from_timm(name, adapter, pretrained=pretrained)
    config = files.settings(CONFIG) or {}
    try:
        exported = encoder.own_preprocessing.updated(config.get(preprocessing.EXPORTED_KEY, {}))
    except (ValueError, TypeError) as error:
        raise CheckpointError(f"{files} has a damaged {CONFIG} ({error}). Copy it again.") from error
    encoder = replace(encoder, preprocessing=exported)
    eps = config.get(timm_models.NORM_EPS)
    if eps and isinstance(encoder.architecture, ViTArchitecture):
        return replace(encoder, architecture=replace(encoder.architecture, norm_eps=eps))
    return encoder


def _timm_source(name: str, commit: str | None) -> str:
    return f"{TIMM}{name.partition('@')[0]}@{commit}" if commit else TIMM + name


def _with_provenance(encoder: StoredEncoder, **facts: Any) -> StoredEncoder:
    return replace(encoder, provenance=replace(encoder.provenance, **facts))
