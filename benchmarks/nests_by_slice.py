"""The loop nests of `nests_by_element.py`, with their inner loops written as slices."""

import numpy as np


def lu(a):
    for k in range(a.shape[0] - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - np.dot(lower[i, :j], lower[j, :j])) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - np.dot(lower[i, :i], lower[i, :i]))
    return lower


def triangular_solve(lower, b):
    n, sides = b.shape
    x = np.empty_like(b)
    for side in range(sides):
        for i in range(n):
            x[i, side] = (b[i, side] - lower[i, :i] @ x[:i, side]) / lower[i, i]
    return x


def triangular_product(alpha, upper, b):
    m = b.shape[0]
    for i in range(m):
        for k in range(i + 1, m):
            b[i] += upper[i, k] * b[k]
        b[i] *= alpha
    return b


def symmetric_update(alpha, beta, c, a, b):
    n, m = a.shape
    for i in range(n):
        c[i, : i + 1] *= beta
        for k in range(m):
            c[i, : i + 1] += alpha * (a[i, k] * b[: i + 1, k] + b[i, k] * a[: i + 1, k])
    return c


def covariance(data):
    n, m = data.shape
    for j in range(m):
        data[:, j] -= data[:, j].mean()
    result = np.zeros((m, m))
    for i in range(m):
        result[i, i:] = data[:, i] @ data[:, i:] / (n - 1)
        result[i:, i] = result[i, i:]
    return result


def gram_schmidt(a):
    m, n = a.shape
    q, r = np.zeros((m, n)), np.zeros((n, n))
    for k in range(n):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, n):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] -= r[k, j] * q[:, k]
    return q, r


def levinson(r):
    n = len(r) - 1
    a, error = np.zeros(n), r[0]
    for k in range(n):
        reflection = (r[k + 1] - np.sum(a[:k] * r[k:0:-1])) / error
        a[:k] = a[:k] - reflection * a[:k][::-1]
        a[k] = reflection
        error *= 1 - reflection * reflection
    return a, error


def adi(u, r, steps):
    n = u.shape[0]
    v, p, q = u.copy(), np.zeros((n, n)), np.zeros((n, n))
    for _ in range(steps):
        p[0, 1:-1], q[0, 1:-1] = 0.0, v[0, 1:-1]
        for i in range(1, n - 1):
            right = r * u[i, :-2] + (1 - 2 * r) * u[i, 1:-1] + r * u[i, 2:]
            pivot = 1 + 2 * r - r * p[i - 1, 1:-1]
            p[i, 1:-1] = r / pivot
            q[i, 1:-1] = (right + r * q[i - 1, 1:-1]) / pivot
        for i in range(n - 2, 0, -1):
            v[i, 1:-1] = p[i, 1:-1] * v[i + 1, 1:-1] + q[i, 1:-1]
        p[1:-1, 0], q[1:-1, 0] = 0.0, u[1:-1, 0]
        for j in range(1, n - 1):
            right = r * v[:-2, j] + (1 - 2 * r) * v[1:-1, j] + r * v[2:, j]
            pivot = 1 + 2 * r - r * p[1:-1, j - 1]
            p[1:-1, j] = r / pivot
            q[1:-1, j] = (right + r * q[1:-1, j - 1]) / pivot
        for j in range(n - 2, 0, -1):
            u[1:-1, j] = p[1:-1, j] * u[1:-1, j + 1] + q[1:-1, j]
    return u


def gauss_seidel(u, f, sweeps):
    n, m = u.shape
    for _ in range(sweeps):
        for i in range(1, n - 1):
            known = u[i - 1, 1:-1] + u[i + 1, 1:-1] + u[i, 2:] - f[i, 1:-1]
            for j in range(1, m - 1):
                u[i, j] = 0.25 * (known[j - 1] + u[i, j - 1])
    return u


def jacobi(u, steps):
    new = u.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, new = new, u
    return u


def convolution(image, kernel):
    rows, columns = kernel.shape
    out = np.zeros((image.shape[0] - rows + 1, image.shape[1] - columns + 1), image.dtype)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.sum(image[i : i + rows, j : j + columns] * kernel)
    return out


def knapsack(weights, values, capacity):
    best = np.zeros((len(weights) + 1, capacity + 1), np.int64)
    for i in range(len(weights)):
        weight = weights[i]
        best[i + 1, :weight] = best[i, :weight]
        best[i + 1, weight:] = np.maximum(best[i, weight:], best[i, :-weight] + values[i])
    return best[-1]


def matrix_chain(sizes):
    n = len(sizes) - 1
    cost = np.zeros((n, n), np.int64)
    for length in range(1, n):
        for i in range(n - length):
            j = i + length
            products = sizes[i] * sizes[j + 1] * sizes[i + 1 : j + 1]
            cost[i, j] = np.min(cost[i, i:j] + cost[i + 1 : j + 1, j] + products)
    return cost[0, n - 1]


def shortest_paths(distance):
    n = len(distance)
    for k in range(n):
        for i in range(n):
            distance[i, :] = np.minimum(distance[i, :], distance[i, k] + distance[k, :])
    return distance


def sparse_rows(starts, columns, values, x, steps):
    for _ in range(steps):
        y = np.empty(len(starts) - 1)
        for row in range(len(y)):
            first, last = starts[row], starts[row + 1]
            y[row] = values[first:last] @ x[columns[first:last]]
        x = y
    return x


def checksum(data):
    low, high = 1, 0
    for start in range(0, len(data), 4096):
        running = low + np.cumsum(data[start : start + 4096].astype(np.int64))
        low = int(running[-1]) % 65521
        high = (high + int(running.sum())) % 65521
    return high << 16 | low


def escape_times(xs, ys, limit):
    counts = np.zeros((len(ys), len(xs)), np.int64)
    for i in range(len(ys)):
        x, y = np.zeros(len(xs)), np.zeros(len(xs))
        for _ in range(limit):
            inside = x * x + y * y <= 4
            if not inside.any():
                break
            counts[i] += inside
            x, y = np.where(inside, x * x - y * y + xs, x), np.where(inside, 2 * x * y + ys[i], y)
    return counts


def pair_histogram(points, bins, reach):
    counts = np.zeros(bins, np.int64)
    for i in range(len(points)):
        distances = np.sqrt(((points[i] - points[:i]) ** 2).sum(axis=1))
        places = (distances / reach * bins).astype(np.int64)
        for place in places[places < bins]:
            counts[place] += 1
    return counts


def n_body(position, velocity, mass, dt, steps):
    for _ in range(steps):
        for i in range(len(mass)):
            gaps = position - position[i]
            squares = (gaps * gaps).sum(axis=1) + 0.01
            velocity[i] += dt * ((mass / (squares * np.sqrt(squares))) @ gaps)
        position += dt * velocity
    return position, velocity
