"""Saving and loading modules, in TVM's spellings."""

import numpy as np
import pytest
import tvm
from tvm import te
from tvm.contrib import cc, utils

X = np.arange(-5, 6, dtype="int32")


def built(factor, name, target="llvm"):
    A = te.placeholder((te.var("n"),), "int32", "A")
    B = te.compute(A.shape, lambda i: A[i] * factor, "B")
    return tvm.build(te.create_schedule(B.op), [A, B], target, name=name)


def applied(function, device):
    y = tvm.nd.empty(X.shape, "int32", device)
    function(tvm.nd.array(X, device), y)
    return y.numpy()


def test_saved_objects_join_into_one_library():
    folder = utils.tempdir()
    built(2, "double").save(folder.relpath("a.o"))
    built(3, "triple").write_to_file(folder.relpath("b.o"))
    cc.create_shared(folder.relpath("both.so"), [folder.relpath("a.o"), folder.relpath("b.o")])
    both = tvm.runtime.load_module(folder.relpath("both.so"))
    np.testing.assert_array_equal(applied(both, tvm.cpu()), 2 * X)
    np.testing.assert_array_equal(applied(both["triple"], tvm.cpu()), 3 * X)
    with pytest.raises(tvm.TVMError, match="two functions are named `double`"):
        cc.create_shared(folder.relpath("both.so"), [folder.relpath("a.o")] * 2)

    both.export_library(folder.relpath("again.so"), cc.create_shared, options=["-O2"])
    again = tvm.runtime.load_module(folder.relpath("again.so"))
    np.testing.assert_array_equal(applied(again.get_function("triple"), tvm.cpu()), 3 * X)


@pytest.mark.parametrize("kind", ["cuda", "opencl"])
def test_device_code_is_saved_apart_and_imported_again(kind, tmp_path):
    module = built(3, "triple", kind)
    module.save(tmp_path / "triple.o")
    module.imported_modules[0].save(tmp_path / "triple.ptx")
    cc.create_shared(tmp_path / "triple.so", [tmp_path / "triple.o"])
    loaded = tvm.runtime.load_module(tmp_path / "triple.so")
    loaded.import_module(tvm.runtime.load_module(tmp_path / "triple.ptx"))
    assert loaded.imported_modules[0].get_source() == module.get_source()
    if tvm.device(kind).exist and not tvm.device(kind).is_simulated:
        np.testing.assert_array_equal(applied(loaded, tvm.device(kind)), 3 * X)
