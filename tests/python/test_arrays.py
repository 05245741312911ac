import array
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pslite
from jobs import ROOT, launch, output_of

ROWS = np.arange(12, dtype=np.float32).reshape(6, 2)


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.fixture
def table(worker):
    table = worker.table("rows", 2, pslite.Assign())
    table.set(range(6), ROWS)
    return table


@pytest.mark.parametrize(
    "ids",
    [
        [4, 0, 2],
        (4, 0, 2),
        array.array("h", [4, 0, 2]),
        bytes([4, 0, 2]),
        np.array([4, 0, 2], object),
        np.array([4, 9, 0, 9, 2])[::2],
        np.array([2, 0, 4], np.uint64)[::-1],
        np.frombuffer(b"x" + np.array([4, 0, 2]).tobytes(), np.int64, offset=1),
        OnlyDlpack(np.array([4, 0, 2])),
        *(np.array([4, 0, 2], dtype) for dtype in ["int8", "uint16", "int32", "uint64", ">i8", "longlong"]),
    ],
)
def test_ids_of_any_kind_give_the_same_rows(table, ids):
    assert_array_equal(table.pull(ids), ROWS[[4, 0, 2]])


def test_ids_keep_their_shape_and_their_bits(table):
    ids = np.array([[0, 1, 2], [3, 4, 5]]).T
    assert_array_equal(table.pull(ids), ROWS[ids])
    assert_array_equal(table.pull(3), ROWS[3])
    assert table.pull([]).shape == (0, 2)
    table.push([2**64 - 1], [[8, 9]])
    assert table.pull([-1]).tolist() == [[8, 9]]


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        memoryview,
        OnlyDlpack,
        lambda rows: rows.repeat(2, 1)[:, ::2],
        *(lambda rows, dtype=dtype: rows.astype(dtype) for dtype in ["float16", "float64", "int32", ">f4"]),
    ],
)
def test_values_of_any_kind_are_the_same(table, convert):
    table.push(range(6), convert(ROWS + 1))
    assert_array_equal(table.pull(range(6)), ROWS + 1)


def test_out_is_filled_and_returned(table):
    wide = np.zeros((6, 4), np.float32)
    for out in [np.zeros((6, 2), np.float32), wide[:, ::2], memoryview(bytearray(48)).cast("f", (6, 2))]:
        assert table.pull(range(6), out=out) is out
        assert_array_equal(out, ROWS)
    assert not wide[:, 1::2].any()


@pytest.mark.parametrize(
    ("out", "error", "cause"),
    [
        (np.zeros((1, 2)), TypeError, "out must hold float32, and not float64"),
        (np.zeros((2, 1), np.float32), pslite.UsageError, r"out of the shape \(1, 2\), and not \(2, 1\)"),
        (np.broadcast_to(np.float32(0), (1, 2)), pslite.UsageError, "read-only"),
        ([[0.0, 0.0]], TypeError, "out must be an array, and not a list"),
    ],
)
def test_an_output_that_cannot_be_filled_is_refused(table, out, error, cause):
    with pytest.raises(error, match=cause):
        table.pull([1], out=out)


def test_arrays_that_fit_are_neither_copied_nor_kept(worker):
    table = worker.table("large", 16, pslite.Sum())
    ids, rows = np.arange(100_000), np.ones((100_000, 16), np.float32)
    references = sys.getrefcount(rows)
    tracemalloc.start()
    for wrap in [np.asarray, memoryview, OnlyDlpack]:
        table.push(wrap(ids), wrap(rows))
        table.pull(wrap(ids), out=rows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < ids.nbytes / 4
    assert (rows == 4).all()
    for _ in range(3):
        table.pull([1])
    assert sys.getrefcount(rows) == references


def test_arrays_on_a_gpu_pass_by_dlpack(monkeypatch):
    """On the double of CUDA's driver, whose device memory the host cannot touch."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(ROOT / "build" / "tests" / "cuda"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "python"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    script = """
        from gpu_array import GpuArray
        with pslite.join() as node:
            if node.role == "server":
                node.serve_tables()
                kept = {}
                node.key_values(lambda request: 2 * kept.setdefault("values", request.values))
            if node.role == "worker":
                rows = np.arange(200_000, dtype=np.float32).reshape(-1, 2)
                table, out = node.table("rows", 2, pslite.Sum()), GpuArray(0 * rows)
                ids = GpuArray(np.arange(100_000, dtype=np.int32))
                table.push(ids, GpuArray(rows))
                print(table.pull(ids, out=out) is out, (out.to_host() == rows).all())

                plain = node.key_values()
                plain.push([1], GpuArray(rows))
                print(plain.pull([1], out=out) is out, (out.to_host() == 2 * rows).all())
                try:
                    plain.push([1], GpuArray(rows, strides=(1, 100_000)))
                except pslite.UsageError as error:
                    print(error)
    """
    assert output_of(launch(script)) == ["True True"] * 2 + ["an array on a GPU must be contiguous"]
