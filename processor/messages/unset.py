"""Fields that a format fills in when their producer leaves them unset.

A plain `double y` of proto3 arrives as 0 whether it was set to 0 or not at all, and so does a field
of Avro that has a default. For a feature that is the format's meaning. For the target it would make
a label of every request. Where the default is no possible value, as with "" or a time of 0, it can
only mean that the field is unset. Otherwise the settings must say which it means.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any, final

from processor.codecs.registered import Route
from processor.messages import paths
from processor.messages.fields import Fields
from processor.refusals import Reason, RefusalError, quoted
from processor.settings import StreamSettings
from processor.tasks import TASKS
from producers.values import category, spelling

Event = dict[str, Any]

_PRESENCE = "Make it `optional` or a wrapper type (in Avro, default it to null)"
_NO_SYMBOL = ("UNSPECIFIED", "UNKNOWN", "UNSET", "UNDEFINED")  # how an enum's first symbol may end


@final
class Unset:
    """For one topic of a stream. `routes` lead from a record to the fields that matter."""

    def __init__(
        self, settings: StreamSettings, root: str | None, id_field: str, time: str, of_labels: bool
    ) -> None:
        self._settings, self._of_labels, self._id_field = settings, of_labels, id_field
        # In this order, since some ask what became of earlier ones.
        rules: dict[str, Callable[[Event, str, Any], None]] = {
            time: self._blank,
            id_field: self._id,
            settings.target: self._label,
        }
        if settings.weight_field:
            rules[settings.weight_field] = self._weight
        if settings.actions:
            rules |= {settings.propensity_field: self._chance, settings.action_field: self._action}
        above = paths.steps(root) if root else ()
        self._rules = [
            (route, name, rule)
            for name, rule in rules.items()
            if name and (route := tuple(s for s in (*above, *paths.steps(name)) if type(s) is str))
        ]
        self.routes: tuple[Route, ...] = tuple(route for route, _, _ in self._rules)
        self._roles = {*rules, *settings.key_fields}
        self._may_be_label = lru_cache(16, typed=True)(self._is_label)

    def settle(self, message: Any, defaults: Mapping[Route, Any]) -> None:
        """Make null what was unset in a flat message, or refuse it if that cannot be told."""
        for event in message if type(message) is list else [message]:
            for route, name, rule in self._rules if type(event) is dict else ():
                if route in defaults and defaults[route] is None:
                    event[name] = None
                elif route in defaults and event.get(name) is not None:
                    rule(event, name, defaults[route])

    @staticmethod
    def _blank(event: Event, name: str, default: Any) -> None:
        if event[name] == default:
            event[name] = None

    def _id(self, event: Event, name: str, default: Any) -> None:
        if default == "":
            self._blank(event, name, default)

    def _chance(self, event: Event, name: str, default: Any) -> None:
        if default == 0:
            self._blank(event, name, default)

    def _label(self, event: Event, name: str, default: Any) -> None:
        """All labels are refused alike, since the others alone would teach a biased model."""
        settings = self._settings
        if settings.unset_label == "missing" or not self._may_be_label(default):
            return self._blank(event, name, default)
        if settings.unset_label or self._of_labels or self._is_late_label(event):
            return None
        if settings.label_topic and event[name] == default:
            return self._blank(event, name, default)
        other = "only to the `label_topic`" if settings.label_topic else "to a `label_topic`"
        detail = (
            f"{name!r} is {quoted(default)} when unset, so a label cannot be told from its absence."
            f" {_PRESENCE}, or send labels {other}. If every record has a label, set "
            f'`unset_label = "learn"`; if {quoted(default)} is never one, `unset_label = "missing"`'
        )
        raise RefusalError(Reason.INVALID_LABEL, detail)

    def _weight(self, event: Event, name: str, default: Any) -> None:
        if default != 0 or event[name] != 0 or self._settings.unset_label == "learn":
            return
        if event.get(self._settings.target) is not None and not self._settings.unset_label:
            raise _ambiguous(name, default, "a row that counts for nothing")
        event[name] = None

    def _action(self, event: Event, name: str, default: Any) -> None:
        settings = self._settings
        if event[name] != default:
            return
        is_action = category(spelling(default)) in map(category, map(spelling, settings.actions))
        if is_action and (event.get(settings.propensity_field) or settings.unset_label == "learn"):
            return
        if is_action and not settings.unset_label:
            raise _ambiguous(name, default, "that action")
        event[name] = None

    def _is_label(self, default: Any) -> bool:
        target = self._settings.target
        fields = Fields([target], [target], self._settings.missing)
        if fields.flatten({target: default})[target] is None:
            return False
        if isinstance(default, str) and not self._task.classes:  # which may be yet to be inferred
            return bool(default) and not default.upper().endswith((*_NO_SYMBOL, "NAN"))
        try:
            self._task.labels([default])
        except RefusalError:
            return False
        return True

    def _is_late_label(self, event: Event) -> bool:
        """A record with an id and nothing to predict from can be no request."""
        settings = self._settings
        features = [name for name in settings.fields if name not in self._roles] or settings.fields
        if event.get(self._id_field) is None or any(event.get(f) is not None for f in features):
            return False
        if settings.label_timeout:
            return True
        # `evaluate` has yet to infer the features and the timeout, so any other field may be one.
        roles = set(map(paths.folded, self._roles))
        return all(value is None or paths.folded(name) in roles for name, value in event.items())

    @cached_property
    def _task(self) -> Any:
        return TASKS[self._settings.task](self._settings)


def _ambiguous(name: str, default: Any, meaning: str) -> RefusalError:
    detail = (
        f"{name!r} is {quoted(default)}, which it also is when unset. {_PRESENCE}. If that always "
        f'means {meaning}, set `unset_label = "learn"`; if never, `unset_label = "missing"`'
    )
    return RefusalError(Reason.INVALID_LABEL, detail)
