"""The stored names of the `auto` model's arrays. A name never changes, but its path may."""

from processor.parts import ArrayNames

_SCALE = "centre changes deviation last recent_step rows spread step_variance usual_step"
_TABLE = "filled owners slots turn values"
_TRIAL = "evidence last means rows step_square support variances"
_GAUSSIAN = "covariance mean"


def _group(name: str, path: str, fields: str) -> ArrayNames:
    return {f"{name}.{field}": f"{path}.{field}" for field in fields.split()}


STATE: ArrayNames = {
    "learner.alarm": "alarm",
    "learner.epoch": "epoch",
    "learner.step": "step",
    **_group("effects", "cells", _TABLE),
    **_group("label_memory", "memory", _TABLE),
    **_group("feature_scales", "scales", _SCALE),
    **_group("label_scale", "labels.scale", _SCALE),
    **_group("labels", "labels", "awake counts largest mass mean reach seen smallest"),
    **_group("weight_unit", "labels.weight_unit", "ratio squares weights"),
    **_group("label_units", "units", "returns since"),
    **_group("label_units.former", "units.former", "shift stretch"),
    **_group("label_units.learned", "units.learned", "shift stretch"),
    **_group("label_units.served", "units.served", "shift stretch"),
    **_group("label_units.trial", "units.trial", _TRIAL),
    **_group("wiring", "wiring", "axes bins born columns compares crossed gains salts shifts"),
    **_group("places", "places", "codes signs slots usual"),
    **_group("trust", "trust", "lead losses size steps"),
    **_group("sample", "sample", "rows seen"),
    **_group("members", "knowledge.beliefs", "log_priors merits noise slopes"),
    **_group("members.units", "knowledge.beliefs.units", _GAUSSIAN),
    **_group("members.weights", "knowledge.beliefs.weights", _GAUSSIAN),
    **_group("blend", "knowledge.blend", "noise seen served_noise shares"),
    **_group("blend.stacks", "knowledge.blend.stacks", _GAUSSIAN),
    **_group("lateness", "knowledge.blend.lateness", "delay error_power run run_power"),
    **_group("intervals", "knowledge.intervals", "between_series ends power seen usual_log_std"),
    **_group("intervals.size", "knowledge.intervals.size", _GAUSSIAN),
    **_group("effect_sizes", "knowledge.moments", "fields mean owners square times_of_day"),
    "effect_sizes.doubt": "knowledge.moments.variance",
    **_group("similar_rows", "knowledge.neighbours", "log_weights points seen slopes values"),
}
TABLES = ("effects", "label_memory")
FORECAST: ArrayNames = {
    "forecast.lower": "lower",
    "forecast.mean": "mean",
    "forecast.members": "members",
    "forecast.probabilities": "probabilities",
    "forecast.rows_seen": "rows_seen",
    "forecast.std": "std",
    "forecast.upper": "upper",
    **_group("opinions", "workings.opinions", "experts stacks"),
    **_group("recalled", "workings.recalled", "error labels residuals rows"),
    **_group("workings", "workings", "similar similar_residual size_columns step unusual"),
}
