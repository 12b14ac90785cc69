"""A rule's programs as Python for Numba, one function for each method.

Each takes `values`, which holds the SLOTS, then the memory of one number, then the constants of every program.
`update_weights` works in place. `measured_weights` has no input, and writes its result there.
"""

from collections.abc import Iterator, Mapping, Sequence

from pblab._compiler.intervals import constant_lines
from pblab._compiler.program import Program

SLOTS = ("J", "u", "T", "t", "omega", "theta", "lambda1", "lambda2", "F", "eta", "step", "seen", "N", "shrink", "scale")


def sources(programs: Mapping[str, Program], numbers: Sequence[str], vectors: Sequence[str]) -> dict[str, str]:
    """`numbers` and `vectors` are the symbols of the memory."""
    found = {}
    first = len(SLOTS) + len(numbers)
    for method, program in programs.items():
        places = _places(program, numbers, first)
        first += len(program.constants)
        lines = _loads(program, places)
        stores = [f"values[{places[name]}] = {value}" for name, value in program.assignments if name in places]
        if method.endswith("weights"):
            head = f"{method}(values, weights, inputs, memory, count, width)"
            lines += [*_passes(program, vectors, method == "update_weights"), *stores, "return squares"]
        else:
            head = "rule(values)" if method == "forward" else f"{method}(values)"
            lines += [*program.lines("numba"), *stores, f"return {program.result}"]
        found[method] = "\n    ".join([f"def {head}:", *lines]) + "\n"
    return found


def interval_source(forward: Program) -> str | None:
    """For a rule that has no other program, on some examples whose fields are known to within `doubt`.

    It counts those, from the first, whose F is certain to be 0. The next one's goes into its slot, or NaN if in doubt.
    """
    if not (steps := constant_lines(forward)):
        return None
    example = [
        "u, u_end, T = real(fields[k] - doubt), real(fields[k] + doubt), real(labels[k])",
        f"t = real((seen + k) / values[{SLOTS.index('N')}])",
        *steps,
        "if F != 0:",
        f"    values[{SLOTS.index('F')}] = F",
        "    return k",
    ]
    loop = ["for k in range(count):", *(f"    {line}" for line in example), "return count"]
    lines = [*_loads(forward, _places(forward, (), len(SLOTS))), *loop]
    return "\n    ".join(["def on_interval(values, fields, labels, doubt, seen, count):", *lines]) + "\n"


def _places(program: Program, numbers: Sequence[str], first_constant: int) -> dict[str, int]:
    places = {name: place for place, name in enumerate((*SLOTS, *numbers))}
    return places | {f"c{k}": first_constant + k for k in range(len(program.constants))}


def _loads(program: Program, places: Mapping[str, int]) -> list[str]:
    return [f"{name} = real(values[{place}])" for name, place in places.items() if program.reads(name)]


def _passes(program: Program, vectors: Sequence[str], updates: bool) -> Iterator[str]:
    """A sum ends a pass over the weights. Each pass computes anew what it needs, and only the last one stores."""
    cells = {symbol: f"memory[{k} * width + i]" for k, symbol in enumerate(vectors)}
    loads = {"student": "weights[i] * shrink" if updates else "weights[i]", "xi": "inputs[i]", **cells}
    is_vector = set(loads)
    level = dict[str, int]()  # a value's level is the number of passes before it is known
    for step in program.steps:
        level[step.target] = max(level.get(name, 0) for name in step.operands)
        if step.operator == "sum":
            level[step.target] += 1
        elif not is_vector.isdisjoint(step.operands):
            is_vector.add(step.target)

    def loop(wanted: set[str], statements: list[str]) -> Iterator[str]:
        for step in reversed(program.steps):
            if step.target in wanted & is_vector:
                wanted |= set(step.operands)
        reads = [f"{name} = {text}" for name, text in loads.items() if name in wanted]
        steps = [step.line("numba") for step in program.steps if step.target in wanted & is_vector]
        yield "for i in range(count):"
        yield from (f"    {line}" for line in (*reads, *steps, *statements))

    yield f"shrink = real(values[{SLOTS.index('shrink')}])"
    for now in range(max(level.values(), default=0) + 1):
        ready = [step for step in program.steps if level[step.target] == now and step.target not in is_vector]
        if sums := {step.target: step.operands[0] for step in ready if step.operator == "sum"}:
            yield from (f"{total} = real(0)" for total in sums)
            yield from loop(set(sums.values()), [f"{total} = accumulate({total}, {x})" for total, x in sums.items()])
        yield from (step.line("numba") for step in ready if step.operator != "sum")
    result = program.result
    stores = {"weights[i]" if updates else "inputs[i]": result} | {
        cells[name]: value for name, value in program.assignments if name in cells
    }
    statements = [f"{cell} = {value}" for cell, value in stores.items()]
    yield "squares = real(0)"
    yield from loop(set(stores.values()), [*statements, f"squares = accumulate(squares, {result} * {result})"])
