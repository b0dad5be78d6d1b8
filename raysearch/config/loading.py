"""From a YAML file and `--set` overrides to a validated spec."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from raysearch import user_code
from raysearch.config.model_names import MODEL_KEYS, SHIPPED, located_model, with_located_models
from raysearch.config.named_code import import_paths, spec_with_code
from raysearch.config.probe_plan import require_probe_key
from raysearch.config.sections import Code
from raysearch.config.settings import SEED
from raysearch.config.space import Range, Settings
from raysearch.config.spec import KEYS, Spec, check_key, validated
from raysearch.config.unused_keys import idle_keys
from raysearch.config.upgrade import RETIRED_KEYS
from raysearch.config.yaml_text import parse_yaml
from raysearch.errors import UserError, suggest
from raysearch.remote import checked, is_address, names_a_secret
from raysearch.text import as_key, read_text, require_file

MAX_SPEC_BYTES = 2**20
# In these sections, the user chooses the keys.
_FREE_FORM = (
    "data.label_map",
    "data.group_map",
    "data.columns",
    "data.swap_words",
    "resources.deepspeed",
    "search.callbacks",
    "probes.space",
)
_FREE_FORM_PREFIXES = tuple(f"{section}." for section in _FREE_FORM)
_PATHS = ("data.manifest", "data.root")

Overrides = Sequence[str] | Mapping[str, Any]


def read_yaml(path: Path) -> dict[Any, Any]:
    require_file(path, MAX_SPEC_BYTES)
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        tree = parse_yaml(text)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path}: a spec is a mapping with sections such as `data:` and `train:`.")
    return tree


def is_spec(name: str | Path) -> bool:
    """Return whether the name is that of a file, or of a shipped spec and of nothing on disk."""
    path = Path(name).expanduser()
    return path.is_file() or (not path.exists() and path.name == str(name) and _shipped(path).is_file())


def _shipped(path: Path) -> Path:
    return SHIPPED / f"{path.name.removesuffix('.yaml')}.yaml"


def spec_file(name: str | Path) -> Path:
    """Return the file for a path, or for the name of a shipped spec."""
    path = Path(name).expanduser()
    if path.is_file() or path.name != str(name):
        return path
    if not (_shipped(path).is_file() or path.suffix or path.exists()):
        names = [shipped.stem for shipped in SHIPPED.glob("*.yaml")]
        raise UserError(f"{name} is neither a file nor a shipped spec. {suggest(path.name, names)}")
    return _shipped(path) if _shipped(path).is_file() else path


def load_spec(source: str | Path | Mapping[str, Any], overrides: Overrides = ()) -> Spec:
    """Load a spec from a file, a shipped spec's name or a dictionary.

    `overrides` are `KEY=VALUE` strings, or a mapping of dotted keys to values. A UserError names any key that is
    unknown or whose value is not valid.
    """
    if isinstance(source, Mapping):
        return _build(_as_given(_dotted(source), Path.cwd()), overrides, {}, Path.cwd())
    path = spec_file(source)
    tree = read_yaml(path)
    try:
        values = _dotted(tree)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return _build(_as_given(values, path.parent), overrides, {}, path.absolute().parent)


def override(spec: Spec, overrides: Overrides) -> Spec:
    """Return the spec with overrides. It may come from a stored run, so only the code that they name is imported."""
    values = _dotted(spec.model_dump())
    unlisted = {name: Code(digest="") for _, name in import_paths(values)}
    return _build(values, overrides, unlisted | spec.code, Path.cwd())


def _build(values: Settings, overrides: Overrides, code: Mapping[str, Code], folder: Path) -> Spec:
    """Build a spec from dotted values and overrides.

    An overridden key is pinned: neither the space nor `search.include` varies it, or any key that it leaves unused.
    """
    given = _as_given(_parse_overrides(overrides), Path.cwd())
    spec = _validated(values, given, code, folder)
    if "model.modality" in given and spec.model.modality == "unimodal" and "probes.modalities" not in given:
        spec = spec.with_settings({"probes.modalities": ["speech"]})  # the user has asked for no transcripts
    if "search.include" not in given:
        include = []
        for entry in spec.search.include:
            unpinned = {key: value for key, value in entry.items() if key not in given}
            if unpinned or not entry:  # an entry is dropped only if the overrides have emptied it
                include.append(unpinned)
        spec = spec.with_settings({"search.include": include})
    idle = {key for key in idle_keys(spec) if f"space.{key}" not in given}
    if idle:
        with contextlib.suppress(UserError):  # the file may be valid only with its overrides
            # A key that is unused even without the overrides is the file's own mistake. It stays, to be refused.
            idle -= set(idle_keys(_validated(values, {}, code, folder)))
        spec = spec.with_settings({"space": {key: span for key, span in spec.space.items() if key not in idle}})
    return spec


def _validated(values: Settings, given: Settings, code: Mapping[str, Code], folder: Path) -> Spec:
    """Return the spec that `values` and the overrides in `given` describe, with its spaces checked."""
    for _, name in import_paths(given):
        user_code.trust(name, folder)
    values = _merged(values, given)
    version = values.pop("version", 1)
    if str(version) not in ("1", "1.0"):
        raise UserError(f"The spec has version {version!r}; this raysearch reads version 1.")
    values.pop("code", None)
    spec = spec_with_code(values, code, folder)
    space = {key.removeprefix("space."): value for key, value in values.items() if key.startswith("space.")}
    fixed = {key: value for key, value in values.items() if not key.startswith("space.")}
    return _with_checked_spaces(spec.with_settings(fixed), space)


def _merged(values: Settings, given: Settings) -> Settings:
    """Apply the overrides, take their keys out of the spaces, and gather each free-form section into one mapping."""
    values = {key: value for key, value in values.items() if key.removeprefix("space.") not in given} | given
    values["probes.space"] = {
        key: value
        for key, value in _flat_space(values.get("probes.space")).items()
        if key not in given or "probes.space" in given
    }
    for section in _FREE_FORM:
        keys = [key for key in values if key.startswith(f"{section}.")]
        for key in keys:
            inner = key.removeprefix(f"{section}.")
            path = [inner] if section in ("search.callbacks", "probes.space") else inner.split(".")
            values[section] = _with_entry(values.get(section), path, values.pop(key))
    return values


def _with_checked_spaces(spec: Spec, space: Settings) -> Spec:
    """Return the spec with `space`, `search.include` and `probes.space`, each checked against the other settings."""
    dimensions = {key: _dimension(spec, key, value) for key, value in space.items() if value is not None}
    include = [_included(spec, entry) for entry in spec.search.include]
    ranges = [key for key, dimension in dimensions.items() if isinstance(dimension, Range)]
    if spec.search.sampler == "grid" and ranges:
        raise UserError(f"search.sampler is grid, but space.{ranges[0]} is a range. List its values instead.")
    varies_eval_every = any("train.eval_every" in settings for settings in (dimensions, *include))
    if spec.data.folds and (spec.train.eval_every or varies_eval_every):
        raise UserError("With data.folds, the folds are pooled after each epoch. Remove train.eval_every.")
    if spec.search.seeds > 1 and any(SEED in settings for settings in (dimensions, *include)):
        raise UserError(f"search.seeds repeats every setting with other seeds, so {SEED} cannot be searched as well.")
    probe_space = _probe_space(spec, spec.probes.space, "probes.space")
    if spec.model.backbone == "probe" and not probe_space:
        _probe_space(spec, space, "space")  # the probes will search `space`, so it must suit them
    if "probe" in [*dimensions.get("model.backbone", ()), *(entry.get("model.backbone") for entry in include)]:
        raise UserError("Probes are a stage of their own, so no trial can be one. List their settings in probes.space.")
    return spec.with_settings({"space": dimensions, "search.include": include, "probes.space": probe_space})


def _flat_space(tree: Any) -> Settings:
    """Return `probes.space` with dotted keys, however it was nested."""
    if not isinstance(tree, dict | None):
        raise UserError(f"probes.space is {tree!r}. It maps each key to a list of choices or a range, as `space` does.")
    return {key.removeprefix("space."): value for key, value in _dotted({"space": tree}).items()}


def _probe_space(spec: Spec, space: Settings, name: str) -> Settings:
    """Check a space for probes, and return it as plain values. Errors call it `name`."""
    dimensions: Settings = {}
    for key, value in space.items():
        if value is not None:
            try:
                dimension = _dimension(spec.as_probe(), key, value)
                require_probe_key(key, dimension)
            except UserError as error:
                raise UserError(f"{name}: {str(error).removeprefix('space.')}") from None
            dimensions[key] = dimension.model_dump() if isinstance(dimension, Range) else dimension
    return dimensions


def _parse_overrides(overrides: Overrides) -> Settings:
    if isinstance(overrides, Mapping):
        return _dotted(overrides)
    values: Settings = {}
    for item in overrides:
        key, equals, text = item.partition("=")
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, such as train.epochs=3, but got {item!r}.")
        # A path or a prompt may hold ` #` or `: `, which YAML would read as a comment or a mapping.
        verbatim = as_key(key) in ("model.prompt", *_PATHS, *MODEL_KEYS)
        try:
            value = text if verbatim and text != "null" and not text.startswith("[") else parse_yaml(text)
            values |= _dotted({key: value})
        except UserError as error:
            raise UserError(f"--set {item}: {error}") from None
    return values


def _dotted(tree: Mapping[Any, Any]) -> Settings:
    """Flatten nested sections into dotted keys, refusing unknown and repeated ones."""
    values: Settings = {}
    for key, value in _walk(tree, ""):
        if key in RETIRED_KEYS:
            continue
        if key in values:
            raise UserError(f"{key} is set twice. Keep one.")
        if not key.startswith(("space.", "objective.", *_FREE_FORM_PREFIXES)):
            check_key(key)
        values[key] = value
    return values


def _walk(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield each dotted key with its value. A range or a free-form mapping is one value."""
    for name, value in tree.items():
        key = prefix + as_key(str(name))
        is_section = key == "space" or any(known.startswith(f"{key}.") for known in KEYS)
        is_range = key.removeprefix("space.") in KEYS or (
            isinstance(value, dict) and {"low", "high", "min", "max"} & {as_key(str(inner)) for inner in value}
        )
        if isinstance(value, dict) and (is_section or (key.startswith("space.") and not is_range)):
            yield from _walk(value, f"{key}.")
        elif key.startswith(_FREE_FORM_PREFIXES):
            yield prefix + str(name).strip(), value
        elif not (is_section and value is None):
            yield key, value


def _with_entry(tree: Any, path: list[str], value: Any) -> Any:
    """Return nested mappings with `value` put at `path`."""
    if not path:
        return value
    tree = tree if isinstance(tree, dict) else {}
    return tree | {path[0]: _with_entry(tree.get(path[0]), path[1:], value)}


def _as_given(values: Settings, folder: Path) -> Settings:
    """Make what a user has just written fit to be stored: refuse secrets, and make paths absolute.

    `search.callbacks` may hold secrets, since it alone never reaches the run folder.
    """
    _refuse_secrets({key: value for key, value in values.items() if key.startswith("resources.deepspeed")})
    return _with_absolute_paths(values, folder)


def _refuse_secrets(tree: Mapping[Any, Any], prefix: str = "") -> None:
    for name, value in tree.items():
        if isinstance(value, dict):
            _refuse_secrets(value, f"{prefix}{name}.")
        elif isinstance(value, str) and names_a_secret(str(name)):
            raise UserError(f"{prefix}{name} would be stored in the run folder. Set it in the workers' environment.")


def _with_absolute_paths(values: Settings, folder: Path) -> Settings:
    """Return the values with every path made absolute, since workers run in other folders."""
    located = dict(values)
    include = values.get("search.include")
    if isinstance(include, list | tuple):
        located["search.include"] = [
            with_located_models(entry, folder) if isinstance(entry, Mapping) else entry for entry in include
        ]
    for key, value in values.items():
        setting = key.removeprefix("space.")
        if setting not in (*_PATHS, *MODEL_KEYS) and not key.startswith("data.swap_words"):
            continue
        if isinstance(value, dict):
            located[key] = {name: _absolute_path(item, setting, folder) for name, item in value.items()}
        elif isinstance(value, list):
            located[key] = [_absolute_path(item, setting, folder) for item in value]
        else:
            located[key] = _absolute_path(value, setting, folder)
    return located


def _absolute_path(value: Any, key: str, folder: Path) -> Any:
    """Return one value of `key` as an absolute path. It counts from `folder`, or failing that from the current one."""
    if not isinstance(value, str | Path):
        return value
    text = str(value)
    if is_address(text.strip()):
        return checked(text.strip())
    if key in MODEL_KEYS:
        return located_model(text, folder)
    path = Path(text.strip().replace("\\", "/")).expanduser()
    existing = next((place for place in (folder / path, path) if place.exists()), None)
    if key == "data.manifest" and existing and existing.is_file():  # a link stays one: the clips lie beside it
        return str(existing.parent.resolve() / existing.name)
    return str((existing or folder / path).resolve())


def _dimension(spec: Spec, key: str, value: Any) -> Range | list[Any]:
    """Return one entry of `space`, with every value that it could give checked against the key's own limits."""
    try:
        check_key(key, spec.searchable_keys)
        if isinstance(value, list) and value:
            return list(dict.fromkeys(_choice(spec, key, choice) for choice in value))
        if not isinstance(value, dict):
            raise UserError(f"found {value!r}. Give a list of choices, or a range as {{low: 1, high: 2}}.")
        if not (spec.takes(key, float) or spec.takes(key, int)):
            raise UserError("this is not a number, so it takes a list of choices and not a range.")
        fields = {as_key(str(name)): entry for name, entry in value.items()}
        for name in fields.keys() - Range.model_fields.keys():
            close = suggest(name, Range.model_fields).partition("Choose from")[0]
            raise UserError(f"unknown key {name!r}. A range is {{low: 1, high: 2}}, perhaps with log: true. {close}")
        span = validated(Range, fields, "range.")
        for end in (span.low, span.high):
            spec.with_settings({key: end})
        return span
    except UserError as error:
        raise UserError(f"space.{key}: {error}") from None


def _choice(spec: Spec, key: str, given: Any) -> Any:
    value = spec.with_settings({key: given}).values()[key]
    if isinstance(value, list | dict):
        raise UserError(f"found {given!r}, but a choice is a number, a switch or a text.")
    return value


def _included(spec: Spec, entry: Mapping[str, Any]) -> Settings:
    """Return one entry of `search.include`, with dotted keys and validated values."""
    try:
        settings = _dotted(entry)
        for key in settings:
            check_key(key, spec.searchable_keys)
        values = spec.with_settings(settings).values()
    except UserError as error:
        raise UserError(f"search.include: {error}") from None
    return {key: values[key] for key in settings}
