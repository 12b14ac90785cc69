"""A rule's programs as Python for Numba, one function for each method.

Each takes `values`, which holds the SLOTS, then the memory of one number, then the constants of every program.
Hidden units, and a target's teachers, have one such row after another. A method over the weights takes its unit's
row. The others take the first, and have in it whatever is not per unit; they assign such a memory in every row.
One over the weights also takes `weights`, `inputs`, and the memory per weight: that of a transform is in `shared`.
In `memory` the vectors are followed by those that pass to and from matrices, and then by the matrices.

| Function | Reads | Writes | Returns |
|---|---|---|---|
| `transform_input` | the input from `inputs` | the transformed one to `weights` | |
| `update_weights` | both | `weights` | their new Q |
| `measured_weights` | `weights` | the measured vector to `inputs` | |
| `measured_field` | both | | the measured vector's field |
| `measured_input` | the input from `inputs` | to `weights` the input on which any student has that field | |
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pblab._compiler.intervals import constant_lines
from pblab._compiler.passes import Passes, rooms_of
from pblab._compiler.program import VECTOR_METHODS, Program, Step, entries_of
from pblab._compiler.resting import resting_of
from pblab._compiler.transposition import transposed

SLOTS = (
    *("J", "u", "T", "t", "omega", "theta", "lambda1", "lambda2", "F", "eta", "step", "seen", "N"),
    *("shrink", "scale", "mistakes", "output", "y", "cluster"),
)
MEASURED_FIELD = "measured_field"
MEASURED_INPUT = "measured_input"
WITH_VECTORS = (*VECTOR_METHODS, MEASURED_FIELD, MEASURED_INPUT)
_STUDENT = Program((), (), "student")


class Symbols(NamedTuple):
    """Of a rule's memory."""

    numbers: Sequence[str]
    vectors: Sequence[str]
    shared: Sequence[str]  # the vectors of its transform
    shared_numbers: Sequence[str]  # those of `numbers` that are its transform's
    width: int | None = None  # the number of rows
    matrices: Sequence[str] = ()


def sources(programs: Mapping[str, Program], symbols: Symbols) -> dict[str, str]:
    places = _all_places(programs, symbols)
    found = {method: _function(method, program, places[method], symbols) for method, program in programs.items()}
    if "output" in programs:
        output = programs["output"]
        before = [*_loads(output, places["output"]), *output.lines("numba"), f"answer = {output.result}"]
        after = [f"values[{SLOTS.index('output')}] = answer"]
        found["forward"] = _function("forward", programs["forward"], places["forward"], symbols, before, after)
    if "measured_weights" in programs or "transform_input" in programs:
        field = _with_field(programs.get("measured_weights", _STUDENT))
        found[MEASURED_FIELD] = _function(MEASURED_FIELD, field, places.get("measured_weights", {}), symbols)
    if "measured_weights" in programs and (shared := _measured_input(programs["measured_weights"], symbols)):
        found[MEASURED_INPUT] = _function(MEASURED_INPUT, shared, places["measured_weights"], symbols)
    return found


def _all_places(programs: Mapping[str, Program], symbols: Symbols) -> dict[str, dict[str, int]]:
    """For each method, where `values` has each name."""
    constants = [repr(value) for program in programs.values() for value in program.constants]
    first = len(SLOTS) + len(symbols.numbers)
    rows = {}
    for place, name in enumerate((*SLOTS, *symbols.numbers)):
        for k, entry in enumerate(entries_of(name, symbols.width)):
            rows[entry] = place + k * (first + len(constants))
    places = {}
    offset = 0
    for method, program in programs.items():
        places[method] = _places(program, symbols.numbers, first + offset) | rows
        # With one place for equal constants, what `forward` repeats of `output` is computed once.
        if "output" in programs and method in ("output", "forward"):
            places[method] |= {f"c{k}": first + constants.index(repr(x)) for k, x in enumerate(program.constants)}
        offset += len(program.constants)
    return places


def _measured_input(measured: Program, symbols: Symbols) -> Program | None:
    """Only where it is the same for all students that share the transform."""
    own_memory = {*symbols.numbers, *symbols.vectors} - {*symbols.shared_numbers}
    return None if measured.reads(*own_memory) else transposed(measured, symbols.shared)


def interval_source(forward: Program) -> str | None:
    """For a rule that has no other program, on some examples whose fields are known to within `doubt`.

    It counts those, from the first, whose F is certain to be 0. The next one's goes into its slot, or NaN if that or
    the field's sign is in doubt. It adds the mistakes among all that it is certain of to their slot.
    """
    if not (steps := constant_lines(forward)):
        return None
    example = [
        "u, u_end, T = real(fields[k] - doubt), real(fields[k] + doubt), real(labels[k])",
        f"t = real((seen + k) / values[{SLOTS.index('N')}])",
        *steps,
        "F = F if (u > 0) | (u_end < 0) else math.nan",
        "mistakes += (F == F) & ((u > 0) != (T > 0))",
        "if F != 0:",
        f"    values[{SLOTS.index('F')}] = F",
        f"    values[{SLOTS.index('mistakes')}] += mistakes",
        "    return k",
    ]
    lines = [
        *_loads(forward, _places(forward, (), len(SLOTS))),
        "mistakes = 0",
        "for k in range(count):",
        *(f"    {line}" for line in example),
        f"values[{SLOTS.index('mistakes')}] += mistakes",
        "return count",
    ]
    return _definition("on_interval(values, fields, labels, doubt, seen, count)", lines)


def _with_field(measured: Program) -> Program:
    steps = (Step("term", "mul", (measured.result, "xi")), Step("field", "sum", ("term",)))
    return dataclasses.replace(measured, steps=measured.steps + steps, result="field")


def _function(
    method: str,
    program: Program,
    places: Mapping[str, int],
    symbols: Symbols,
    before: Sequence[str] = (),
    after: Sequence[str] = (),
) -> str:
    if method in WITH_VECTORS:
        program = program.without_tests_of_truth()
        head = f"{method}(values, weights, inputs, memory, shared, count, width)"
        steps, assignments = _over_weights(method, program, symbols)
        result = program.result if method == MEASURED_FIELD else "squares"
    else:
        head = "rule(values)" if method == "forward" else f"{method}(values)"
        steps, assignments = program.lines("numba"), program.assignments
        result = program.result
    stores = []
    for name, value in assignments:
        in_every_row = name in symbols.numbers and method not in WITH_VECTORS
        entries = entries_of(name, symbols.width if in_every_row else None)
        stores += [f"values[{places[entry]}] = {value}" for entry in entries if entry in places]
    return _definition(head, [*before, *_loads(program, places), *steps, *stores, *after, f"return {result}"])


def _over_weights(method: str, program: Program, symbols: Symbols) -> tuple[list[str], tuple[tuple[str, str], ...]]:
    """Its lines, and the names by which those know the assigned values."""
    cells = {symbol: f"memory[{k} * width + i]" for k, symbol in enumerate(symbols.vectors)}
    cells |= {symbol: f"shared[{k} * width + i]" for k, symbol in enumerate(symbols.shared)}
    rows = {name: str(k) for k, name in enumerate(rooms_of(program), len(symbols.vectors))}
    first = len(symbols.vectors) + len(rows)
    rows |= {symbol: f"({first} + {k} * matrix_rows(count))" for k, symbol in enumerate(symbols.matrices)}
    updates = method == "update_weights"
    loads = {"student": "weights[i] * shrink" if updates else "weights[i]", "xi": "inputs[i]"}
    lines = [f"shrink = real(values[{SLOTS.index('shrink')}])"] if updates else []
    if updates and (resting := resting_of(program, [*loads, *cells, *symbols.matrices])):
        program = resting.otherwise
        at_rest = [*Passes(_STUDENT, loads, {}, {}).last_loop("weights[i]", with_squares=True), "return squares"]
        lines += [*Passes(resting.test, loads, cells, rows).sums(), f"if {resting.test.result} != 0:"]
        lines += (f"    {line}" for line in at_rest)
    passes = Passes(program, loads, cells, rows)
    lines += passes.sums()
    if method != MEASURED_FIELD:
        lines += passes.last_loop("inputs[i]" if method == "measured_weights" else "weights[i]", with_squares=updates)
    return lines, program.assignments


def _definition(head: str, lines: Sequence[str]) -> str:
    return "\n    ".join([f"def {head}:", *lines]) + "\n"


def _places(program: Program, numbers: Sequence[str], first_constant: int) -> dict[str, int]:
    places = {name: place for place, name in enumerate((*SLOTS, *numbers))}
    return places | {f"c{k}": first_constant + k for k in range(len(program.constants))}


def _loads(program: Program, places: Mapping[str, int]) -> list[str]:
    read = program.operands
    return [f"{name} = real(values[{place}])" for name, place in places.items() if name in read]
