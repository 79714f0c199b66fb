"""Layouts, aliases, types and Python's own functions are in a rolled loop what they are without."""

import math
from collections import namedtuple

import numpy as np
import pytest
from checking import assert_same, slow
from outcomes import check_calls, without_staging

import meshwright as mw

X = np.random.default_rng(0).random((12, 10))
State = namedtuple("State", "u t")


def named_tuples(u):
    state = State(u, 0.0)
    for _ in range(21):
        state = state._replace(u=np.roll(state.u, 1) + state.t, t=state.t + 1)
    return state


def transposes(u):
    u = u[:10]
    for step in range(21):
        u = (u + step).T
    return u, u.flags.c_contiguous


def fortran_order(u):
    u = np.asfortranarray(u)
    for _ in range(21):
        u = u + np.roll(u, 1, 0)
        u[0] = 1
    return u, u.ravel("K")


def masks(u):
    for step in range(21):
        u[u > 0.5] *= 0.9
        u[u < 0.2] += 0.01 * step


def complex_numbers(u):
    z, t = u + 0j, 0.0
    for _ in range(21):
        z, t = z * np.exp(1j * t) + 0.1 * np.roll(z, 1), t + 0.1
    return z, t


def flags_and_words(u):
    is_first, mode = True, "add"
    for _ in range(21):
        if is_first is True:
            v, is_first = u * 2, False
        v = v + np.roll(u, 1) if mode == "add" else v * 0.5
        mode = "halve" if mode == "add" else "add"
    return v, is_first, mode


def asks_for_types(u):
    t = 0
    for _ in range(21):
        u = np.roll(u, 1) + isinstance(t, int) + 2 * (type(t) is float)
        t += 0.5
    return u


def raises(u):
    for step in range(21):
        u[1:] *= 1.5
        if u.max() > 100:
            raise ValueError(f"at step {step}")


def generators(u):
    for step in range(21):
        u = sum(np.roll(u, k, 0) for k in (-1, 1)) / 2 + sum([u * step for _ in range(2)]) / 1024
    return u


def keeps_the_best(u):
    least, best, at = math.inf, None, -1
    for step in range(21):
        u = (3 * np.roll(u, 1)) % 1
        if u[0, 0] < least:
            least, best, at = u[0, 0], u, step
    return least, best, at, u


def outputs(u):
    scratch, total = np.empty_like(u), np.zeros(())
    for step in range(21):
        np.multiply(u, 0.5, out=scratch)
        np.add(scratch[::-1], step, out=u)
        total += u[step % 12].max()
    return total


def small_integers(u):
    k, counts = np.int32(1), np.zeros(12, np.uint8)
    for step in range(21):
        k = k + step
        counts[step % 12] += step
        counts[1:] += counts[:-1]
        u[int(counts[0]) % 12] += 1
    return k, counts


def computed_indices(u):
    order = np.arange(12)
    for step in range(21):
        order, top = (order * 5 + 1) % 12, u[:, 0].argmax()
        u = u[order] + u[[0, 1]].max(0)
        np.add.at(u, order // 2, 1)
        u[top, 1] = step
    return u, order, top


def items(u):
    table, pair = {"n": 0}, [u, u * 2]
    for step in range(21):
        pair.reverse()
        pair[0][1:] += 0.125 * pair[1][:-1] + table["n"]
        table["n"] += 1
        table["last"] = step
    return table, pair


def halves_of_one_array(u):
    both = np.stack([u, u])
    for step in range(21):
        both[(step + 1) % 2, 1:] = 0.5 * both[step % 2, :-1] + 1
    return both


def functions_of_numbers(u):
    for n in range(40, 3, -3):
        u = np.roll(u, 1) + divmod(n, 4)[1] + math.floor(n / 2) + abs(9 - n) + max(n, 7) + n**2
        u += math.sin(n) + 0.9**n + ~n
    return u, n


def float32_stays(u):
    u, total = u.astype(np.float32), 0.0
    for step in range(21):
        total += u.max()
        u = np.where(u > 0.5, np.roll(u, 1), step / 32) + np.clip(u, 0, step / 64)
    return u, total


def uses_its_count(u):
    count = 0
    while count < 30:
        u, count = 0.5 * u, count + 1
        if u.max() < 1e-3:
            break
    else:
        count = -1
    return u[:count], [0] * count, f"{count}"


def batches(u):
    weights = np.zeros(10)
    for step in range(40):
        x = u[step % 4 * 3 : step % 4 * 3 + 3]
        weights -= 0.01 * x.T @ (x @ weights - 1)
    return weights


def catches(u):
    for n in range(-3, 21):
        try:
            u = np.roll(u, 1) + 1 / n
        except ZeroDivisionError:
            u = u * 2
    return u


def overflows_a_scalar(u):
    for n in range(120, 140):
        u[1:] += np.int8(n)


def carries_a_huge_integer(u):
    for _ in range(21):
        u, k = u + np.roll(u, 1), 10**30
    return u, k


def keeps_a_row(u):
    total = 0
    for row in u:
        total = total + row
    row += 1
    return total, row


def keeps_a_function(u):
    for _ in range(21):
        u, last = np.roll(u, 1), lambda x=u: x
    return last()


def batches_with_a_short_last(u):
    for start in range(0, 10 * 11, 11):
        u.reshape(-1)[start : start + 25] *= 2


ROLLED = """named_tuples transposes fortran_order masks complex_numbers flags_and_words raises
asks_for_types generators keeps_the_best outputs small_integers computed_indices items batches
halves_of_one_array functions_of_numbers float32_stays uses_its_count""".split()
DECLINED = """catches overflows_a_scalar carries_a_huge_integer keeps_a_row keeps_a_function
batches_with_a_short_last""".split()


@pytest.mark.parametrize("engine", ["interpreter", slow("compiler")])
@pytest.mark.parametrize("name", [*ROLLED, *DECLINED])
def test_it_does_what_python_does(name, engine):
    with without_staging(), mw.tracing(engine=engine):
        stats = check_calls(globals()[name], (X,), (0.7 * X[::-1],), tolerance=1e-12).stats
    assert bool(stats._loops) == (name in DECLINED), stats


def in_place(u):
    u, v = u.copy(), u * 0
    for _ in range(13):
        v[1:-1] = 0.5 * u[2:] * u[:-2] + 0.1
        u, v = v, u
    return (u * u).sum()


def recurrent(u):
    state, states = np.zeros(10), []
    for x in u:
        state = np.tanh(0.1 * state @ u[:10] + x)
        states.append(state)
    return (np.stack(states) ** 2).sum()


def partly_constant(u):
    a, constant = np.full(u.shape, 2.0), mw.stop_gradient(u)
    for _ in range(12):
        a = 0.5 * a + 0.3 * mw.stop_gradient(a) * u + u
        constant = 0.9 * np.roll(constant, 1)
    return a.sum() * float(constant.sum())


def through_inner_gradients(u):
    w = u * 0 + 0.5
    for _ in range(12):
        w = w - 0.1 * mw.grad(lambda w: (np.sin(w * u) ** 2).sum())(w)
    return (w * w).sum()


def of_second_order(u):
    return (mw.grad(in_place)(u) ** 2).sum()


@pytest.mark.parametrize(
    ("function", "ranks"),
    [
        (in_place, 2),
        (partly_constant, 0),
        slow(recurrent, 0),
        slow(through_inner_gradients, 0),
        slow(of_second_order, 0),
    ],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_its_gradient_is_that_of_the_unrolled_loop(function, ranks):
    options = {"mesh": mw.Mesh(ranks), "in_placements": "S[0]"} if ranks else {}
    rolled = mw.jit(mw.grad(function), **options)
    with without_staging(rolls=False):
        expected = mw.jit(mw.grad(function))(X)
    assert_same(rolled(X), expected, 1e-10)
    assert not rolled.stats._loops and max(rolled.stats.lengths) < 100
