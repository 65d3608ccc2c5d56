import numba
import numpy as np
from llvmlite import binding, ir
from numba.extending import intrinsic

from lit_aug.compat import numba as compat


def test_features_are_those_of_the_processor():
    host = binding.get_host_cpu_features().flatten().split(",")
    assert {each for each in compat.cpu_features() if each.startswith("+")} <= set(host)
    assert {each[1:] for each in compat.cpu_features()} == {each[1:] for each in host}


def test_a_compile_is_seen():
    seen, double = [], numba.njit(lambda number: 2 * number)
    compat.on_compile(seen.append)
    assert double(1) + double(2) == 6
    assert seen.count(double.py_func) == 1


@intrinsic
def second_half(typing, numbers):
    def emit(context, builder, signature, arguments):
        source = compat.array_fields(context, builder, numbers, arguments[0])
        half = builder.lshr(source.nitems, source.nitems.type(1))
        fields = {"shape": [half], "strides": [source.itemsize], "itemsize": source.itemsize}
        return compat.borrowed_array(context, builder, numbers, data=builder.gep(source.data, [half]), **fields)

    return numbers(numbers), emit


@intrinsic
def fourth_root(typing, number):
    def emit(context, builder, signature, arguments):
        for _ in range(2):
            kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()])
            arguments = [builder.call(compat.declared_function(builder, kind, "llvm.sqrt.f64"), arguments)]
        return arguments[0]

    return number(number), emit


def test_intrinsics_borrow_arrays_and_declare_functions():
    assert numba.njit(lambda numbers: fourth_root(second_half(numbers).sum()))(np.array([1.0, 2, 7, 9])) == 2
