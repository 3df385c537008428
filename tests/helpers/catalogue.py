"""Writes catalogue files, with entries whose files a local server has."""

import json

import msgspec

from ge2ae.data.sources.catalogue import own_entries


def as_toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {as_toml(each)}" for key, each in value.items() if each is not None)
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    return json.dumps(value)


def use_entries(folder, monkeypatch, **entries):
    """Add entries to the catalogue, with a cache of datasets in `folder`."""
    path = folder / "own.toml"
    path.write_text("".join(f"{json.dumps(name)} = {as_toml(entry)}\n" for name, entry in entries.items()))
    monkeypatch.setenv("GE2AE_CATALOGUE", str(path))
    monkeypatch.setenv("GE2AE_DATA", str(folder / "datasets"))
    return path


def like_ours(name, server=None, **changes):
    """One of ge2ae's entries. Its files are unpacked as they are declared, and have the content that `server` has."""
    entry = msgspec.to_builtins(own_entries()[name])
    del entry["name"], entry["origin"]
    for file, declared in zip(entry["files"], own_entries()[name].files, strict=True):
        file |= server.entry(declared.file_name, sha256=None)
        if not declared.url:
            file["url"] = None
    return entry | changes
