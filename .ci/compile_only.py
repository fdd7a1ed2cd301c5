"""A pytest plugin for machines with no GPU: a test that would run on one ends when it has compiled to a cubin.

It suits tests that put their tensors on the device before they call `tvm.compile`.
"""

import pytest

import treadle as td


class Compiled(Exception):
    pass


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    if "cuda" not in pyfuncitem.name or td.cuda().exist:
        return (yield)

    import tvm

    def compile_and_stop(*arguments, real_compile=tvm.compile, **options):
        assert "__global__" in real_compile(*arguments, **options).source
        raise Compiled

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Compiled):
        patch.setattr(tvm, "cuda", tvm.cpu)
        patch.setattr(tvm, "compile", compile_and_stop)
        yield
    print(f"\n{pyfuncitem.name}: compiled, but not run")
    return True
