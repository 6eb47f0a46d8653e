"""NumPy judges the algebra. Every operand and result passes through DLPack."""

import ctypes
import functools
import gc
import weakref

import numpy as np
import pytest
from build_folder import BUILD, has_sanitizers

pytestmark = pytest.mark.skipif(
    has_sanitizers() and not hasattr(ctypes.CDLL(None), "__sanitizer_print_stack_trace"),
    reason="Python can load a build with sanitizers only with their library in LD_PRELOAD",
)
UNUSED, USED = b"dltensor", b"used_dltensor"
VERSIONED, USED_VERSIONED = b"dltensor_versioned", b"used_dltensor_versioned"
RANDOM = np.random.default_rng(0)


def python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


OBJECT, POINTER, TEXT = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p
new_capsule = python_function("PyCapsule_New", OBJECT, POINTER, TEXT, POINTER)
content_of = python_function("PyCapsule_GetPointer", POINTER, OBJECT, TEXT)
rename = python_function("PyCapsule_SetName", ctypes.c_int, OBJECT, TEXT)


class RefusalError(Exception):
    pass


class Exported:
    def __init__(self, address, name=UNUSED):
        self.capsule = new_capsule(address, name, None)

    def __dlpack__(self, **options):
        return self.capsule


def tutti(op, *arrays, words="", numbers=()):
    tensors = (POINTER * len(arrays))()
    for i, array in enumerate(arrays):
        capsule = array.__dlpack__()
        tensors[i] = content_of(capsule, UNUSED)
        rename(capsule, USED)
    message = TEXT()
    count = ctypes.CDLL(BUILD / "lib/libnumpy_bridge.so").evaluate(
        *(op.encode(), words.encode(), (ctypes.c_int * len(numbers))(*numbers), len(numbers)),
        *(tensors, len(arrays), ctypes.byref(message)),
    )
    if count < 0:
        raise RefusalError(message.value.decode())
    results = [np.from_dlpack(Exported(address)) for address in tensors[:count]]
    return results[0] if count == 1 else results


def numbers(*shape, dtype=np.float32):
    """Small whole numbers, so that every sum is exact, in memory of any order."""
    order = RANDOM.permutation(len(shape))
    stored = np.array(RANDOM.integers(-3, 4, [shape[axis] for axis in order]), dtype)
    return stored.transpose(np.argsort(order))


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


@pytest.mark.parametrize("dtype", "?bhilBHILefd")
def test_numpy_reads_a_tensor_at_the_same_address(dtype):
    source = np.arange(60).astype(dtype).reshape(3, 4, 5)[1:, ::-2, 1:].T
    back = tutti("same", source)
    assert (back.ctypes.data, back.strides) == (source.ctypes.data, source.strides)
    assert_same(back, source)
    assert_same(tutti("clone", source), source)


def test_the_versioned_form_carries_read_only_memory_both_ways():
    array = np.arange(6.0)[::2]
    array.flags.writeable = False
    capsule = array.__dlpack__(max_version=(1, 0))
    doubled = ctypes.CDLL(BUILD / "lib/libnumpy_bridge.so").doubled
    doubled.restype, doubled.argtypes = POINTER, [POINTER]
    address = doubled(content_of(capsule, VERSIONED))
    rename(capsule, USED_VERSIONED)
    result = np.from_dlpack(Exported(address, VERSIONED))
    assert result.tolist() == [[0, 0], [2, 2], [4, 4]]
    assert (result.ctypes.data, result.flags.writeable) == (array.ctypes.data, False)


def test_memory_lives_as_long_as_its_last_view_and_no_longer():
    source = np.arange(6.0).reshape(2, 3).copy()
    is_alive = weakref.ref(source)
    view = tutti("transpose", source, numbers=[0, 1])
    del source
    gc.collect()
    assert is_alive() is not None
    assert view.tolist() == [[0, 3], [1, 4], [2, 5]]
    del view
    assert is_alive() is None


def test_what_no_tensor_can_be_is_refused_and_released():
    source = np.zeros(3, np.complex64)
    is_alive = weakref.ref(source)
    with pytest.raises(RefusalError, match="from_dlpack: there is no type of code 5 with 64 bits"):
        tutti("same", source)
    del source
    gc.collect()
    assert is_alive() is None
    with pytest.raises(RefusalError, match="pass an aligned copy"):
        tutti("same", np.zeros(9, np.uint8)[1:].view(np.float32))


def test_slices_share_storage_as_pythons_do():
    source = numbers(3, 7)
    for _ in range(200):
        start, stop = RANDOM.integers(-9, 10, 2).tolist()
        step = int(RANDOM.choice([-3, -2, -1, 1, 2, 8]))
        view = tutti("slice", source, numbers=[-1, start, stop, step])
        expected = source[:, start:stop:step]
        assert_same(view, expected)
        assert view.size == 0 or view.ctypes.data == expected.ctypes.data


def test_compound_assignment_leaves_other_handles_alone():
    a, b = numbers(2, 3), np.float32([1, 2, -4])
    before = a.copy()
    assert_same(tutti("compound", a, b), ((a + b) * b - 3) / b)
    assert_same(a, before)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_matmul_broadcasts_any_leading_axes(dtype):
    for _ in range(60):
        batch = RANDOM.integers(1, 4, RANDOM.integers(5))
        rows, inner, columns = RANDOM.choice([0, 1, 2, 5, 17], 3)

        def operand(*matrix, batch=batch, inner=inner):
            if RANDOM.random() < 0.15:
                return numbers(inner, dtype=dtype)
            own = np.where(RANDOM.random(len(batch)) < 0.3, 1, batch)[RANDOM.integers(3) :]
            return numbers(*own, *matrix, dtype=dtype)

        a, b = operand(rows, inner), operand(inner, columns)
        assert_same(tutti("matmul", a, b), a @ b)


def test_tensordot():
    a, b = numbers(2, 3, 4), numbers(3, 4, 2)
    assert_same(tutti("tensordot", a, b, numbers=[2]), np.tensordot(a, b))
    assert_same(tutti("tensordot", a, b, numbers=[0]), np.tensordot(a, b, 0))
    for ours, theirs in [([0], [-1]), ([2, 0], [1, 2]), ([1, 2, 0], [0, 1, 2])]:
        expected = np.tensordot(a, b, (ours, theirs))
        assert_same(tutti("tensordot", a, b, numbers=ours + theirs), expected)


def test_einsum_gives_numpys_result_or_refuses_as_numpy_does():
    sizes = {"a": 2, "b": 3, "c": 4, "D": 2, "e": 1}
    accepted = 0
    for _ in range(600):
        terms, operands = [], []
        for _ in range(RANDOM.integers(1, 4)):
            labels = RANDOM.choice(list(sizes), RANDOM.integers(4)).tolist()
            shape = [RANDOM.choice([sizes[label], 1, 5], p=[0.9, 0.07, 0.03]) for label in labels]
            if RANDOM.random() < 0.25:
                place = RANDOM.integers(len(labels) + 1)
                labels.insert(place, "...")
                shape[place:place] = [2, 1, 3][RANDOM.integers(4) :]
            terms.append("".join(labels))
            operands.append(numbers(*shape))
        equation = ", ".join(terms)
        if RANDOM.random() < 0.7:
            known = [label for label in [*sizes, "..."] if label in equation]
            equation += "->" + "".join(label for label in RANDOM.permutation(known)[:3])
        try:
            expected = np.einsum(equation, *operands)
        except ValueError:
            with pytest.raises(RefusalError, match=r"einsum: .*float32\["):
                tutti("einsum", *operands, words=equation)
        else:
            assert_same(tutti("einsum", *operands, words=equation), expected)
            accepted += 1
    assert 400 < accepted < 580


def test_khatri_rao_is_the_kronecker_product_of_each_column():
    matrices = [numbers(rows, 4) for rows in (2, 3, 5)]
    columns = [functools.reduce(np.kron, [each[:, k] for each in matrices]) for k in range(4)]
    assert_same(tutti("khatri_rao", *matrices), np.stack(columns, 1))


@pytest.mark.parametrize("density", [0, 0.1, 0.5, 1])
def test_csr_products(density):
    for _ in range(10):
        rows, width, other = RANDOM.integers(1, 9, 3).tolist()
        matrix = numbers(rows, width) * (RANDOM.random((rows, width)) < density)
        starts = np.concatenate([[0], np.cumsum(np.count_nonzero(matrix, 1))])
        csr = starts, matrix.nonzero()[1].astype(np.int32), matrix[matrix.nonzero()]
        right, left = numbers(width, other), numbers(other, rows)
        assert_same(tutti("csr_times_dense", *csr, right, numbers=[width]), matrix @ right)
        assert_same(tutti("dense_times_csr", *csr, left, numbers=[width]), left @ matrix)

        starts, columns, values = tutti("dense_times_csr_as_csr", *csr, left, numbers=[width])
        used = np.flatnonzero(matrix.any(0))
        assert_same(starts, np.arange(other + 1) * len(used))
        assert_same(columns[: starts[-1]], np.tile(used, other))
        assert_same(values[: starts[-1]], (left @ matrix)[:, used].ravel())
