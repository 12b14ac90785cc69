"""The `fused` engine's loop in Triton: one program for each run, and many examples in a launch.

A tile is WORDS × 32 weights, a row for each word of input bits. A run's first tile stays in registers for the whole
launch. Any further ones are read from memory, with their inputs drawn again for the update.
Floating scalars come in a tensor, because Triton would make a Python float a float32.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra import libdevice


@triton.jit
def divide(x: tensor, y: tensor) -> tensor:
    """Correctly rounded. In float32, Triton's own `/` is not, and u/|u| would not be ±1."""
    return tl.div_rn(x, y) if x.dtype == tl.float32 else x / y


@triton.jit
def root(x: tensor) -> tensor:
    """Correctly rounded."""
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@triton.jit
def _philox(key: tensor, run: tensor, example: tensor, block: tensor, digit: tensor) -> tuple[tensor, ...]:
    """`stream.words`."""
    zero = block * 0
    high = (example >> 32) + (digit << 16)
    c1, c2, c3 = (zero + run).to(tl.uint32), (zero + example).to(tl.uint32), (zero + high).to(tl.uint32)
    return tl.philox(key, block.to(tl.uint32), c1, c2, c3)  # type: ignore[no-any-return]


@triton.jit
def _places(tile: tensor, WORDS: constexpr) -> tensor:
    return (tile * WORDS + tl.arange(0, WORDS))[:, None] * 32 + tl.arange(0, 32)[None, :]


@triton.jit
def _bits(
    key: tensor, threshold: tensor, digits: tensor, run: tensor, example: tensor, tile: tensor, WORDS: constexpr
) -> tensor:
    """Which entries are +1. Digits are drawn until every entry of the tile is decided."""
    word = tile * WORDS + tl.arange(0, WORDS)
    below = tl.zeros([WORDS], tl.uint32)
    undecided = tl.full([WORDS], 0xFFFFFFFF, tl.uint32)
    digit = digits * 0
    while digit < digits:
        w0, w1, w2, w3 = _philox(key, run, example, word >> 2, digit)
        drawn = tl.where((word & 2) == 0, tl.where((word & 1) == 0, w0, w1), tl.where((word & 1) == 0, w2, w3))
        wanted = (-((threshold >> (digits - 1 - digit)) & 1)).to(tl.uint32)
        decided = undecided & (drawn ^ wanted)
        below, undecided = below | (decided & wanted), undecided ^ decided
        digit = tl.where(tl.max(undecided) == 0, digits, digit + 1)
    return (below[:, None] & (tl.full([32], 1, tl.uint32) << tl.arange(0, 32).to(tl.uint32))[None, :]) != 0


@triton.jit
def _measure(
    head: tensor, teacher_head: tensor, student: tensor, teacher: tensor, N: tensor, tiles: tensor, WORDS: constexpr
) -> tuple[tensor, ...]:
    """Q, R, the sum of the weights and |J − RB|, in float64."""
    wide, teacher_wide = head.to(tl.float64), teacher_head.to(tl.float64)
    Q, R, plain = tl.sum(wide * wide), tl.sum(wide * teacher_wide), tl.sum(wide)
    for tile in range(1, tiles):
        at = _places(tile, WORDS)
        weights = tl.load(student + at, at < N, 0).to(tl.float64)
        Q, plain = Q + tl.sum(weights * weights), plain + tl.sum(weights)
        R += tl.sum(weights * tl.load(teacher + at, at < N, 0).to(tl.float64))
    rest = tl.sum((wide - R * teacher_wide) * (wide - R * teacher_wide))
    for tile in range(1, tiles):
        at = _places(tile, WORDS)
        across = tl.load(student + at, at < N, 0).to(tl.float64) - R * tl.load(teacher + at, at < N, 0).to(tl.float64)
        rest += tl.sum(across * across)
    return Q, R, plain, root(rest)


@triton.jit
def _squared_length(head: tensor, student: tensor, N: tensor, tiles: tensor, WORDS: constexpr) -> tensor:
    Q = tl.sum(head * head)
    for tile in range(1, tiles):
        at = _places(tile, WORDS)
        weights = tl.load(student + at, at < N, 0)
        Q += tl.sum(weights * weights)
    return Q


@triton.jit(do_not_specialize=["first", "stop_count"])
def advance(
    students: tensor,
    teachers: tensor,
    runs: tensor,
    lambda2s: tensor,
    failed_at: tensor,
    integers: tensor,
    reals: tensor,
    constants: tensor,
    etas: tensor,
    stops: tensor,
    records: tensor,
    first: tensor,
    stop_count: tensor,
    rule: constexpr,
    WORDS: constexpr,
    ONE_TILE: constexpr,
    READS_GEOMETRY: constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    N, inputs_key, noise_key = tl.load(integers), tl.load(integers + 1), tl.load(integers + 2)
    threshold, digits, flip_below = tl.load(integers + 3), tl.load(integers + 4), tl.load(integers + 5)
    bias, smallest_Q, largest_Q, tie = tl.load(reals), tl.load(reals + 1), tl.load(reals + 2), tl.load(reals + 3)
    run, lambda2, failure = tl.load(runs + row), tl.load(lambda2s + row), tl.load(failed_at + row)
    student, teacher, zero = students + row * N, teachers + row * N, row * 0
    tiles = 1 if ONE_TILE else (N + 32 * WORDS - 1) // (32 * WORDS)
    head_at = _places(0, WORDS)
    head, teacher_head = tl.load(student + head_at, head_at < N, 0), tl.load(teacher + head_at, head_at < N, 0)
    Q = _squared_length(head, student, N, tiles, WORDS)
    example, omega, theta, lambda1 = zero + first, bias * 0, bias * 0, bias * 0
    for stop in range(stop_count):
        last = tl.load(stops + stop)
        while (example < last) & (failure < 0):
            if READS_GEOMETRY:
                wide_Q, R, plain, across = _measure(head, teacher_head, student, teacher, N, tiles, WORDS)
                length = tl.where(wide_Q == 0, 1, root(wide_Q))
                omega, lambda1 = tl.minimum(tl.maximum(R / length, -1), 1), bias * plain / length
                theta = libdevice.atan2(tl.where(wide_Q == 0, 1, across), R)
            bits = _bits(inputs_key, threshold, digits, run, example, 0, WORDS)
            u, y = tl.sum(tl.where(bits, head, -head)), tl.sum(tl.where(bits, teacher_head, -teacher_head))
            for tile in range(1, tiles):
                at, more = _places(tile, WORDS), _bits(inputs_key, threshold, digits, run, example, tile, WORDS)
                u += tl.sum(tl.load(student + at, at < N, 0) * tl.where(more, 1, -1))
                y += tl.sum(tl.load(teacher + at, at < N, 0) * tl.where(more, 1, -1))
            T = tl.where(y >= -tie, 1, -1).to(u.dtype)
            if flip_below > 0:
                drawn, _w1, _w2, _w3 = _philox(noise_key, run, example, zero, zero)
                T = tl.where(drawn.to(tl.int64) < flip_below, -T, T)
            t = example.to(tl.float64) / N.to(tl.float64)
            F = rule(root(Q), u, T, t, omega, theta, lambda1, lambda2, constants)
            if F != 0:
                step = (tl.load(etas + (example - first)) / N.to(tl.float64) * T * F).to(u.dtype)
                head = tl.where(head_at < N, head + tl.where(bits, step, -step), 0)
                for tile in range(1, tiles):
                    at, more = _places(tile, WORDS), _bits(inputs_key, threshold, digits, run, example, tile, WORDS)
                    tl.store(student + at, tl.load(student + at, at < N, 0) + tl.where(more, step, -step), at < N)
                if not ONE_TILE:
                    tl.debug_barrier()  # another thread may read what this one stored
                Q = _squared_length(head, student, N, tiles, WORDS)
                failure = tl.where((Q == 0) | ((smallest_Q <= Q) & (largest_Q >= Q)), failure, example + 1)
            example += 1
        measured_Q, measured_R, measured_sum, measured_across = _measure(
            head, teacher_head, student, teacher, N, tiles, WORDS
        )
        record = records + (row * stop_count + stop) * 4
        tl.store(record, measured_Q)
        tl.store(record + 1, measured_R)
        tl.store(record + 2, bias * measured_sum)
        tl.store(record + 3, measured_across)
    tl.store(student + head_at, head, head_at < N)
    tl.store(failed_at + row, failure)


@triton.jit
def evaluate(values: tensor, constants: tensor, results: tensor, rule: constexpr) -> None:
    """The rule on one row of inputs for each program."""
    row = values + tl.program_id(0) * 8
    J, u, T, t = tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)
    omega, theta, lambda1, lambda2 = tl.load(row + 4), tl.load(row + 5), tl.load(row + 6), tl.load(row + 7)
    tl.store(results + tl.program_id(0), rule(J, u, T, t, omega, theta, lambda1, lambda2, constants).to(tl.float64))
