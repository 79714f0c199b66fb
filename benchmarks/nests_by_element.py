"""Classic loop nests, written element by element. `nests_by_slice.py` has the same with slices."""

import math

import numpy as np


def lu(a):
    n = a.shape[0]
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return a


def cholesky(a):
    n = len(a)
    lower = np.zeros_like(a)
    for i in range(n):
        for j in range(i + 1):
            total = a[i, j]
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            if i == j:
                lower[i, i] = math.sqrt(total)
            else:
                lower[i, j] = total / lower[j, j]
    return lower


def triangular_solve(lower, b):
    n, sides = b.shape
    x = np.empty_like(b)
    for side in range(sides):
        for i in range(n):
            total = b[i, side]
            for j in range(i):
                total -= lower[i, j] * x[j, side]
            x[i, side] = total / lower[i, i]
    return x


def triangular_product(alpha, upper, b):
    m, n = b.shape
    for i in range(m):
        for j in range(n):
            for k in range(i + 1, m):
                b[i, j] += upper[i, k] * b[k, j]
            b[i, j] *= alpha
    return b


def symmetric_update(alpha, beta, c, a, b):
    n, m = a.shape
    for i in range(n):
        for j in range(i + 1):
            c[i, j] *= beta
            for k in range(m):
                c[i, j] += alpha * (a[i, k] * b[j, k] + b[i, k] * a[j, k])
    return c


def covariance(data):
    n, m = data.shape
    for j in range(m):
        mean = 0.0
        for i in range(n):
            mean += data[i, j]
        mean /= n
        for i in range(n):
            data[i, j] -= mean
    result = np.zeros((m, m))
    for i in range(m):
        for j in range(i, m):
            for k in range(n):
                result[i, j] += data[k, i] * data[k, j]
            result[i, j] /= n - 1
            result[j, i] = result[i, j]
    return result


def gram_schmidt(a):
    m, n = a.shape
    q, r = np.zeros((m, n)), np.zeros((n, n))
    for k in range(n):
        square = 0.0
        for i in range(m):
            square += a[i, k] ** 2
        r[k, k] = math.sqrt(square)
        for i in range(m):
            q[i, k] = a[i, k] / r[k, k]
        for j in range(k + 1, n):
            for i in range(m):
                r[k, j] += q[i, k] * a[i, j]
            for i in range(m):
                a[i, j] -= q[i, k] * r[k, j]
    return q, r


def levinson(r):
    n = len(r) - 1
    a, previous, error = np.zeros(n), np.zeros(n), r[0]
    for k in range(n):
        total = r[k + 1]
        for i in range(k):
            total -= a[i] * r[k - i]
        reflection = total / error
        for i in range(k):
            previous[i] = a[i]
        for i in range(k):
            a[i] = previous[i] - reflection * previous[k - 1 - i]
        a[k] = reflection
        error *= 1 - reflection * reflection
    return a, error


def adi(u, r, steps):
    """Heat flow, implicit along the columns and then along the rows."""
    n = u.shape[0]
    v, p, q = u.copy(), np.zeros((n, n)), np.zeros((n, n))
    for _ in range(steps):
        for j in range(1, n - 1):
            p[0, j], q[0, j] = 0.0, v[0, j]
            for i in range(1, n - 1):
                right = r * u[i, j - 1] + (1 - 2 * r) * u[i, j] + r * u[i, j + 1]
                pivot = 1 + 2 * r - r * p[i - 1, j]
                p[i, j] = r / pivot
                q[i, j] = (right + r * q[i - 1, j]) / pivot
            for i in range(n - 2, 0, -1):
                v[i, j] = p[i, j] * v[i + 1, j] + q[i, j]
        for i in range(1, n - 1):
            p[i, 0], q[i, 0] = 0.0, u[i, 0]
            for j in range(1, n - 1):
                right = r * v[i - 1, j] + (1 - 2 * r) * v[i, j] + r * v[i + 1, j]
                pivot = 1 + 2 * r - r * p[i, j - 1]
                p[i, j] = r / pivot
                q[i, j] = (right + r * q[i, j - 1]) / pivot
            for j in range(n - 2, 0, -1):
                u[i, j] = p[i, j] * u[i, j + 1] + q[i, j]
    return u


def gauss_seidel(u, f, sweeps):
    n, m = u.shape
    for _ in range(sweeps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - f[i, j])
    return u


def jacobi(u, steps):
    n, m = u.shape
    new = u.copy()
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, new = new, u
    return u


def convolution(image, kernel):
    rows, columns = kernel.shape
    out = np.zeros((image.shape[0] - rows + 1, image.shape[1] - columns + 1), image.dtype)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for di in range(rows):
                for dj in range(columns):
                    out[i, j] += image[i + di, j + dj] * kernel[di, dj]
    return out


def knapsack(weights, values, capacity):
    best = np.zeros((len(weights) + 1, capacity + 1), np.int64)
    for i in range(1, len(weights) + 1):
        for room in range(capacity + 1):
            if weights[i - 1] <= room:
                with_item = best[i - 1, room - weights[i - 1]] + values[i - 1]
                best[i, room] = max(best[i - 1, room], with_item)
            else:
                best[i, room] = best[i - 1, room]
    return best[-1]


def matrix_chain(sizes):
    n = len(sizes) - 1
    cost = np.zeros((n, n), np.int64)
    for length in range(1, n):
        for i in range(n - length):
            j = i + length
            least = 2**62
            for k in range(i, j):
                split = cost[i, k] + cost[k + 1, j] + sizes[i] * sizes[k + 1] * sizes[j + 1]
                if split < least:
                    least = split
            cost[i, j] = least
    return cost[0, n - 1]


def shortest_paths(distance):
    n = len(distance)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if distance[i, k] + distance[k, j] < distance[i, j]:
                    distance[i, j] = distance[i, k] + distance[k, j]
    return distance


def sparse_rows(starts, columns, values, x, steps):
    """Powers of a matrix in compressed rows, times a vector."""
    for _ in range(steps):
        y = np.zeros(len(starts) - 1)
        for row in range(len(y)):
            for k in range(starts[row], starts[row + 1]):
                y[row] += values[k] * x[columns[k]]
        x = y
    return x


def checksum(data):
    """Adler-32."""
    low, high = 1, 0
    for i in range(len(data)):
        low = (low + int(data[i])) % 65521
        high = (high + low) % 65521
    return high << 16 | low


def escape_times(xs, ys, limit):
    counts = np.zeros((len(ys), len(xs)), np.int64)
    for i in range(len(ys)):
        for j in range(len(xs)):
            x, y, count = 0.0, 0.0, 0
            while count < limit and x * x + y * y <= 4:
                x, y = x * x - y * y + xs[j], 2 * x * y + ys[i]
                count += 1
            counts[i, j] = count
    return counts


def pair_histogram(points, bins, reach):
    counts = np.zeros(bins, np.int64)
    for i in range(len(points)):
        for j in range(i):
            square = 0.0
            for axis in range(points.shape[1]):
                square += (points[i, axis] - points[j, axis]) ** 2
            place = int(math.sqrt(square) / reach * bins)
            if place < bins:
                counts[place] += 1
    return counts


def n_body(position, velocity, mass, dt, steps):
    n = len(mass)
    for _ in range(steps):
        for i in range(n):
            ax = ay = az = 0.0
            for j in range(n):
                dx = position[j, 0] - position[i, 0]
                dy = position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                square = dx * dx + dy * dy + dz * dz + 0.01
                pull = mass[j] / (square * math.sqrt(square))
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
            velocity[i, 0] += dt * ax
            velocity[i, 1] += dt * ay
            velocity[i, 2] += dt * az
        for i in range(n):
            for axis in range(3):
                position[i, axis] += dt * velocity[i, axis]
    return position, velocity
