"""`--encoder-option`: what a checkpoint cannot say. It travels in the source, as in `a.pth?heads=12&pooling=cls`."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from ge2ae.utils.errors import UserError
from ge2ae.utils.storage import fingerprint

NUMBER = r"(\d+\.?\d*|\.\d+)(e-?\d+)?"
#: For each option, the pattern of its values, and the same in words.
OPTIONS = {
    "heads": (r"[1-9]\d{0,4}", "a positive whole number"),
    "pooling": (r"cls|mean|trained", "cls, mean, or trained for the embedding that the file's classifier reads"),
    "mean": (rf"{NUMBER}(,{NUMBER},{NUMBER})?", "one number or three, for pixels from 0 to 1"),
    "std": (rf"{NUMBER}(,{NUMBER},{NUMBER})?", "one number or three, for pixels from 0 to 1"),
    "antialias": (r"true|false", "true or false"),
    "eps": (NUMBER, "the epsilon of a ViT's norms, such as 1e-6"),
    "key": (r"[\w.-]+", "the entry of the checkpoint that holds the encoder"),
    "prefix": (r"[\w.-]*", "the start of the names of the encoder's tensors"),
    "timm": (r"[\w.-]+", "the name of the timm model that the tensors are for, such as resnet50"),
    "size": (r"[1-9]\d{0,3}", "the side of the encoder's input, in pixels"),
    "py": (r".+", "the MODULE:FUNCTION that builds the encoder which a file holds"),
}
Options = Mapping[str, str]


def parse_options(options: Mapping[str, object]) -> dict[str, str]:
    parsed = {}
    for name, value in options.items():
        if name not in OPTIONS:
            raise UserError(f"Unknown encoder option {name!r}. Choose from: {', '.join(OPTIONS)}.")
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        parsed[name] = text if name in ("key", "prefix", "timm", "py") else re.sub(r"[\s()\[\]]", "", text).lower()
        if not re.fullmatch(OPTIONS[name][0], parsed[name]):
            raise UserError(f"The encoder option {name} is {value!r}. Give {OPTIONS[name][1]}.")
    return parsed


def split_options(source: str) -> tuple[str, dict[str, str]]:
    """A path that exists may hold `?` itself."""
    bare, mark, query = source.rpartition("?")
    if not mark or not re.fullmatch(r"\w+=[^&/]*(&\w+=[^&/]*)*", query) or Path(source).expanduser().exists():
        return source, {}
    return bare, parse_options(dict(parse_qsl(query, keep_blank_values=True)))


def with_options(source: str, options: Mapping[str, object]) -> str:
    bare, own = split_options(source)
    query = urlencode(sorted((own | parse_options(options)).items()), safe=",:", quote_via=quote)
    return f"{bare}?{query}" if query else bare


def in_words(options: Options) -> str:
    return ", ".join(f"{name}={value}" for name, value in options.items())


def identity(content_hash: str, options: Options) -> str:
    """Tell apart the encoders of one content hash, which leaves out their input size and how runs resample them."""
    marks = ["aliased"] * (options.get("antialias") == "false") + [options[name] for name in options.keys() & {"size"}]
    return fingerprint([content_hash, *marks]) if marks else content_hash
