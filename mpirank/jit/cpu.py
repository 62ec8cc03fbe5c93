"""What numba compiles for here."""

from numba.core.registry import cpu_target


def target() -> tuple[str, list[str]]:
    """The CPU's name and features, less any that numba's own variables switch off."""
    _, name, features = cpu_target.target_context.codegen().magic_tuple()
    return name, [feature[1:] for feature in features.split(",") if feature.startswith("+")]
