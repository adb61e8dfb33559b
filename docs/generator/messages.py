"""The fields of each output record, and the reasons of dead letters."""

import ast
import inspect
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from processor.messages import schemas
from processor.refusals import Reason
from processor.tasks import TASKS

Models = list[type[BaseModel]]


def lists() -> dict[str, str]:
    listed: set[type[BaseModel]] = set()

    def fields(models: Models, known: type[BaseModel] = BaseModel) -> str:
        without = {"type", *known.model_fields}
        return "\n".join(_entries(models, listed, without))

    # An object's fields are listed at its first mention, so the order here is that of the page.
    return {
        "envelope": fields([schemas.Envelope]),
        "prediction": fields([schemas.Prediction], schemas.Envelope),
        "answer": fields([schemas.Answer], schemas.Prediction),
        "scores": fields([task.Metrics for task in TASKS.values()]),
        "report": fields([schemas.Report], schemas.Envelope),
        "forecast": fields([schemas.Forecast], schemas.Envelope),
        "dead letter": fields([schemas.DeadLetter], schemas.Envelope),
        "reasons": "\n".join(_reasons()),
    }


def _entries(models: Models, listed: set[type[BaseModel]], without: Iterable[str]) -> Iterator[str]:
    """A nested list. An object may take several forms, one for each task or estimator."""
    listed.update(models)
    forms: dict[str, list[FieldInfo]] = {}
    for model in models:
        for name, field in model.model_fields.items():
            if name not in without:
                forms.setdefault(field.alias or name, []).append(field)
    said = " ".join(field.description or "" for fields in forms.values() for field in fields)
    bare = []
    for name, fields in forms.items():
        inner = [m for field in fields for m in _models_in(field.annotation) if m not in listed]
        texts = [field.description for field in fields if field.description]
        titles = [f"The {field.title}." for field in fields[:1] if field.title and not texts]
        text = " ".join(" ".join(dict.fromkeys(titles + texts)).split())
        if text or inner:
            yield f"- **`{name}`**" + (text and f": {text}")
            yield from (f"    {line}" for line in _entries(inner, listed, ()))
        elif f"`{name}`" not in said:  # as `upper` is in the description of `lower`
            bare.append(f"**`{name}`**")
    if bare:
        yield f"- {', '.join(bare)}"


def _models_in(annotation: Any) -> Models:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]


def _reasons() -> Iterator[str]:
    # Python keeps no docstring of an enum's member, so they are read from the source.
    (definition,) = ast.parse(inspect.getsource(Reason)).body
    assert isinstance(definition, ast.ClassDef)
    texts = {
        ast.literal_eval(member.value): ast.literal_eval(docstring.value)
        for member, docstring in pairwise(definition.body)
        if isinstance(member, ast.Assign) and isinstance(docstring, ast.Expr)
    }
    return (f"- **`{reason}`**: {' '.join(texts[reason].split())}" for reason in Reason)
