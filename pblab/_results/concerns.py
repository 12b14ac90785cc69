"""What a user must hear about a finished simulation."""

from pblab._core.record import Record, outcome_of, spec_of


def concerns(curves: Record) -> list[str]:
    rule = spec_of(curves).rule
    outcome = outcome_of(curves)
    said = []
    if outcome.failures:
        first = outcome.failures[0]
        said.append(
            f"{rule}: {len(outcome.failures)} of {len(curves.Q)} runs failed, first run {first['run']} at "
            f"t = {first['t']:g} ({first['reason']}). They are NaN from there on, and so are the means."
        )
    if outcome.imprecise_from is not None:
        said.append(
            f"{rule}: by t = {outcome.imprecise_from:g} the updates are too small for the precision of "
            "float32, and rounding may bias the curves. Use float64."
        )
    if outcome.has_wrong_formula:
        said.append(
            f"{rule}: an earlier release stored this run, with E_g from a formula that fails here, since the fields "
            "are not normal. Those values are kept as they were. To have them counted, run it again with overwrite."
        )
    return said
