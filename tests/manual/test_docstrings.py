"""Public names have the sections whose contents ruff checks."""

import importlib
import inspect

import docstring_parser

METHODS = ["psa", "coda", "sepclr", "sta"]
WHOLE = [*METHODS, *(f"{m}.experiments" for m in METHODS), "shared", "shared.ops", "shared.metrics"]
IN_THE_MANUAL = {
    "shared.data": "Scenes Discs MovingDigits FactorGrid "
    "read_image read_table read_video read_volume",
    "shared.training": "Epochs Losses ParameterGroup Plan Run Sampled fit seeded",
    "shared.processes": "together normal_like local_shard rows_of all_gather batch_sum on_main",
    "psa.layers": "ProbabilisticSlotAttention",
    "psa.tokens": "AffinityTokens",
}
# These come from `train`, `load` and the like. Only the members that the manual shows are public.
MADE_FOR_YOU = ("Trained", "Evaluation", "Comparison", "Run", "Plan")
SHOWN = {"segment", "export", "edit", "generate", "sample", "latents", "embed", "annotate"}
SHOWN |= {"traverse", "tables", "resolve_config", "start", "history", "open"}


def public():
    homes = {name: importlib.import_module(f"unbraid.{name}").__all__ for name in WHOLE}
    for home, names in (homes | {h: n.split() for h, n in IN_THE_MANUAL.items()}).items():
        for name in names:
            thing = getattr(importlib.import_module(f"unbraid.{home}"), name)
            if not getattr(thing, "__module__", "").startswith("unbraid"):
                continue
            made = name.startswith(MADE_FOR_YOU)
            if inspect.isroutine(thing) or (inspect.isclass(thing) and not made):
                yield thing
            ours = [b for b in getattr(thing, "__mro__", ()) if b.__module__.startswith("unbraid")]
            for member in {m for base in ours for m in vars(base) if not m.startswith("_")}:
                if inspect.isroutine(getattr(thing, member, None)) and (
                    not made or member in SHOWN
                ):
                    yield getattr(thing, member)


def described(thing):
    if not inspect.isclass(thing):
        return {
            p.arg_name.lstrip("*")
            for p in docstring_parser.parse(inspect.getdoc(thing) or "").params
        }
    bases = (base for base in thing.__mro__ if base.__module__.startswith("unbraid"))
    fields = (p for base in bases for p in docstring_parser.parse_from_object(base).params)
    return {p.arg_name for p in fields if p.description}


def faults(thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return []
    signature = inspect.signature(thing)
    missing = sorted({*signature.parameters} - {"self", "cls"} - described(thing))
    gives = not inspect.isclass(thing) and signature.return_annotation is not None
    if gives and docstring_parser.parse(inspect.getdoc(thing) or "").returns is None:
        missing += ["its result"] * bool({*signature.parameters} - {"self", "cls"})
    return missing


def test_every_argument_and_result_is_documented():
    found = {f"{thing.__module__}:{thing.__qualname__}": faults(thing) for thing in public()}
    assert len(found) > 150
    assert {name: missing for name, missing in found.items() if missing} == {}
